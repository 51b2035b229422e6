package channel

import "reflect"

// A Side is one of a channel's two ends.
type Side int

// The sides. Each one's value is the parity of the streams that it opens.
const (
	Box Side = iota
	Server
)

func (s Side) peer() Side { return 1 - s }

// A phase is how far a box has got.
type phase int

const (
	fresh     phase = iota // nothing has been asked
	settingUp              // Setup awaits its answer
	serving
)

type rule struct {
	opener Side
	phase  phase
}

// rules says who may open which kind of stream, and when. Anything else ends
// the channel. A box may only ask for the way out. A guest asks for its saved variables or a tool in its
// report, and the server answers on the same stream if the call is a dialogue.
var rules = map[reflect.Type]rule{
	reflect.TypeFor[*Request_Setup]():    {Server, fresh},
	reflect.TypeFor[*Request_Write]():    {Server, serving},
	reflect.TypeFor[*Request_Save]():     {Server, serving},
	reflect.TypeFor[*Request_Exec]():     {Server, serving},
	reflect.TypeFor[*Request_Start]():    {Server, serving},
	reflect.TypeFor[*Request_Signal]():   {Server, serving},
	reflect.TypeFor[*Request_Freeze]():   {Server, serving},
	reflect.TypeFor[*Request_Measure]():  {Server, serving},
	reflect.TypeFor[*Request_Restrain](): {Server, serving},
	reflect.TypeFor[*Request_Close]():    {Server, serving},
	reflect.TypeFor[*Request_Connect]():  {Server, serving},
	reflect.TypeFor[*Request_Dial]():     {Box, serving},
	reflect.TypeFor[*Request_Lookup]():   {Box, serving},
}

// allowances bound what each side can make the other hold.
var allowances = [...]struct {
	streams int // that it has opened, and that await an answer
	window  int // bytes that it has sent on one stream, and that are unread
}{
	Box:    {streams: MaxBoxStreams, window: 512 << 10},
	Server: {streams: 1 << 16, window: 4 << 20},
}

// ConnectWindow takes the place of both windows on a connection, in or out, as a sandbox may have many at once.
const ConnectWindow = 256 << 10

// window is how much a side may have sent on the stream that is unread.
func (s *Stream) window(sender Side) int {
	if s.Request.GetConnect() != nil || s.Request.GetDial() != nil {
		return ConnectWindow
	}
	return allowances[sender].window
}

// frameCost is added to each frame's length, so that a window bounds their number too.
const frameCost = 128
