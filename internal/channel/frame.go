// Package channel is the authenticated link between the server and a box.
//
// The server opens it by writing the eight bytes "sealbox1" and a random
// 32-byte key. All else, in both directions, is frames:
//
//	length   4 bytes, big-endian: of the message, at most MaxFrame
//	message  a SandboxIn towards the box, a SandboxOut from it
//	tag      HMAC-SHA-256(key, direction || sequence || length || message)
//
// The direction is the byte 'i' or 'o'. The sequence is 8 bytes, big-endian,
// and counts that direction's frames from 0. Neither is sent, so a frame that
// is dropped, repeated, moved, reflected or taken from another box fails its
// tag. There are no options. The first error sticks.
package channel

import (
	"bufio"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
)

const (
	greeting   = "sealbox1"
	keySize    = 32
	lengthSize = 4

	// OpeningSize is the number of bytes before the server's first frame.
	OpeningSize = len(greeting) + keySize
)

// ErrViolation is wrapped by the error for any frame that cannot be accepted.
var ErrViolation = errors.New("channel violation")

// End is one end of a channel. Any goroutine may send; one receives.
type End struct {
	in     *bufio.Reader
	inTags tagger
	inBuf  []byte
	inErr  error

	mu      sync.Mutex
	out     io.Writer
	outTags tagger
	outBuf  []byte
	outErr  error
}

// Dial makes a key, sends it, and returns the server's end.
func Dial(stream io.ReadWriter) (*End, error) {
	key := make([]byte, keySize)
	if _, err := rand.Read(key); err != nil {
		return nil, err
	}
	if _, err := stream.Write(append([]byte(greeting), key...)); err != nil {
		return nil, err
	}
	return newEnd(stream, stream, key, 'o', 'i'), nil
}

// Accept reads the key and returns the orchestrator's end.
func Accept(in io.Reader, out io.Writer) (*End, error) {
	opening := make([]byte, OpeningSize)
	if _, err := io.ReadFull(in, opening); err != nil {
		return nil, fmt.Errorf("reading the channel's key: %w", err)
	}
	if string(opening[:len(greeting)]) != greeting {
		return nil, fmt.Errorf("%w: the server speaks another version", ErrViolation)
	}
	return newEnd(in, out, opening[len(greeting):], 'i', 'o'), nil
}

func newEnd(in io.Reader, out io.Writer, key []byte, inward, outward byte) *End {
	return &End{
		in:      bufio.NewReaderSize(in, 64<<10),
		inTags:  tagger{mac: hmac.New(sha256.New, key), direction: inward},
		out:     out,
		outTags: tagger{mac: hmac.New(sha256.New, key), direction: outward},
	}
}

// Send writes a frame for each message, in one write.
func (e *End) Send(messages ...proto.Message) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.outErr == nil {
		e.outErr = e.send(messages)
	}
	return e.outErr
}

func (e *End) send(messages []proto.Message) (err error) {
	buf := e.outBuf[:0]
	for _, message := range messages {
		start := len(buf)
		buf = append(buf, make([]byte, lengthSize)...)
		if buf, err = (proto.MarshalOptions{}).MarshalAppend(buf, message); err != nil {
			return err
		}
		length := len(buf) - start - lengthSize
		if length > MaxFrame {
			return fmt.Errorf("a message of %d bytes does not fit in a frame", length)
		}
		binary.BigEndian.PutUint32(buf[start:], uint32(length))
		buf = append(buf, e.outTags.next(buf[start:])...)
	}
	e.outBuf = buf
	_, err = e.out.Write(buf)
	return err
}

// Receive reads the next frame into message. It returns io.EOF only if the
// stream ends between frames.
func (e *End) Receive(message proto.Message) error {
	if e.inErr == nil {
		e.inErr = e.receive(message)
	}
	return e.inErr
}

func (e *End) receive(message proto.Message) error {
	header, err := e.in.Peek(lengthSize)
	if err != nil {
		if len(header) == 0 {
			return err
		}
		return fmt.Errorf("%w: a frame was cut short", ErrViolation)
	}
	length := binary.BigEndian.Uint32(header)
	if length > MaxFrame {
		return fmt.Errorf("%w: a frame claims %d bytes", ErrViolation, length)
	}
	tagAt := lengthSize + int(length)
	e.inBuf = slices.Grow(e.inBuf[:0], tagAt+sha256.Size)[:tagAt+sha256.Size]
	if _, err := io.ReadFull(e.in, e.inBuf); err != nil {
		return fmt.Errorf("%w: a frame was cut short", ErrViolation)
	}
	if !hmac.Equal(e.inTags.next(e.inBuf[:tagAt]), e.inBuf[tagAt:]) {
		return fmt.Errorf("%w: a frame has the wrong tag", ErrViolation)
	}
	if err := proto.Unmarshal(e.inBuf[lengthSize:tagAt], message); err != nil {
		return fmt.Errorf("%w: %w", ErrViolation, err)
	}
	return nil
}

// tagger makes the tags of one direction's frames, in order.
type tagger struct {
	mac       hash.Hash
	direction byte
	sequence  uint64
	scratch   [sha256.Size]byte
}

// next returns the tag of the next frame, valid until it is called again.
func (t *tagger) next(frame []byte) []byte {
	t.mac.Reset()
	t.mac.Write(binary.BigEndian.AppendUint64(append(t.scratch[:0], t.direction), t.sequence))
	t.mac.Write(frame)
	t.sequence++
	return t.mac.Sum(t.scratch[:0])
}
