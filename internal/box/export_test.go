package box

import "time"

// SetPatience shortens the wait for a frame that will never come.
func (b *Box) SetPatience(d time.Duration) { b.patience = d }
