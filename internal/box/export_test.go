package box

import "time"

// SetPatience shortens the silence after which a box is taken to be stuck.
func (b *Box) SetPatience(d time.Duration) { b.checkEvery.Store(int64(d / silentChecks)) }
