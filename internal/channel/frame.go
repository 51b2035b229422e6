// Package channel is the authenticated link between the server and a box.
//
// The server opens it by writing the eight bytes "sealbox3" and a random
// 32-byte key. All else, in both directions, is frames:
//
//	length   4 bytes, big-endian: of the message, at most MaxFrame
//	message  a Frame of channel.proto
//	tag      16 bytes: AES-256-GMAC of length || message
//
// GMAC is AES-GCM with nothing to encrypt, and is several times faster than a
// hash. Its nonce is the direction, which is the byte 'i' or 'o', three zero
// bytes, and the sequence, which is 8 bytes, big-endian, and counts that
// direction's frames from 0. So no nonce is used twice. It is not sent, so a
// frame that is dropped, repeated, moved, reflected or taken from another box
// fails its tag. There are no options. The first error sticks.
//
// An End sends and receives frames. A Session sorts them into streams.
package channel

import (
	"bufio"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
)

const (
	greeting   = "sealbox3"
	keySize    = 32
	lengthSize = 4

	// OpeningSize is the number of bytes before the server's first frame.
	OpeningSize = len(greeting) + keySize
	// TagSize is the number of bytes after a frame's message.
	TagSize = 16
)

// ErrViolation is wrapped by the error for any frame that cannot be accepted.
var ErrViolation = errors.New("channel violation")

// Violation returns an error that wraps ErrViolation.
func Violation(what string) error { return fmt.Errorf("%w: %s", ErrViolation, what) }

// End is one end of a channel. Any goroutine may send; one receives.
type End struct {
	in     *bufio.Reader
	inTags tagger
	inBuf  []byte
	inErr  error

	queueing sync.Mutex
	outTags  tagger
	queued   []byte

	writing sync.Mutex
	out     io.Writer
	spare   []byte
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
	return newEnd(stream, stream, key, 'o', 'i')
}

// Accept reads the key and returns the orchestrator's end.
func Accept(in io.Reader, out io.Writer) (*End, error) {
	opening := make([]byte, OpeningSize)
	if _, err := io.ReadFull(in, opening); err != nil {
		return nil, fmt.Errorf("reading the channel's key: %w", err)
	}
	if string(opening[:len(greeting)]) != greeting {
		return nil, Violation("the server speaks another version")
	}
	return newEnd(in, out, opening[len(greeting):], 'i', 'o')
}

func newEnd(in io.Reader, out io.Writer, key []byte, inward, outward byte) (*End, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCM(block)
	return &End{
		in:      bufio.NewReaderSize(in, 64<<10),
		inTags:  tagger{gcm: gcm, nonce: [12]byte{inward}},
		out:     out,
		outTags: tagger{gcm: gcm, nonce: [12]byte{outward}},
	}, err
}

// Send writes frames, in one write.
func (e *End) Send(frames ...*Frame) error {
	for _, frame := range frames {
		if _, err := e.queue(frame); err != nil {
			return err
		}
	}
	return e.flush(0)
}

// queue encodes a frame for the next flush, and returns its length. It never waits for the peer.
func (e *End) queue(frame *Frame) (int, error) {
	e.queueing.Lock()
	defer e.queueing.Unlock()
	start := len(e.queued)
	buf, err := proto.MarshalOptions{}.MarshalAppend(append(e.queued, make([]byte, lengthSize)...), frame)
	if err != nil {
		return 0, err
	}
	length := len(buf) - start - lengthSize
	if length > MaxFrame {
		return 0, fmt.Errorf("a message of %d bytes does not fit in a frame", length)
	}
	binary.BigEndian.PutUint32(buf[start:], uint32(length))
	e.queued = append(buf, e.outTags.make(buf[start:])...)
	return length, nil
}

// flush writes what is queued, if that is at least so many bytes.
func (e *End) flush(least int) error {
	e.queueing.Lock()
	enough := len(e.queued) >= least
	e.queueing.Unlock()
	if !enough {
		return nil
	}
	e.writing.Lock()
	defer e.writing.Unlock()
	e.queueing.Lock()
	e.queued, e.spare = e.spare[:0], e.queued
	e.queueing.Unlock()
	if e.outErr == nil && len(e.spare) > 0 {
		_, e.outErr = e.out.Write(e.spare)
	}
	return e.outErr
}

// Receive reads the next frame. It returns io.EOF only if the input ends between frames.
func (e *End) Receive() (*Frame, error) {
	frame := new(Frame)
	if e.inErr == nil {
		e.inErr = e.receive(frame)
	}
	return frame, e.inErr
}

// lastLength is that of the frame that Receive last returned.
func (e *End) lastLength() int { return len(e.inBuf) - lengthSize - TagSize }

func (e *End) receive(frame *Frame) error {
	header, err := e.in.Peek(lengthSize)
	if err != nil {
		if len(header) == 0 {
			return err
		}
		return Violation("a frame was cut short")
	}
	length := binary.BigEndian.Uint32(header)
	if length > MaxFrame {
		return fmt.Errorf("%w: a frame claims %d bytes", ErrViolation, length)
	}
	tagAt := lengthSize + int(length)
	e.inBuf = slices.Grow(e.inBuf[:0], tagAt+TagSize)[:tagAt+TagSize]
	if _, err := io.ReadFull(e.in, e.inBuf); err != nil {
		return Violation("a frame was cut short")
	}
	if !e.inTags.check(e.inBuf[:tagAt], e.inBuf[tagAt:]) {
		return Violation("a frame has the wrong tag")
	}
	if err := proto.Unmarshal(e.inBuf[lengthSize:tagAt], frame); err != nil {
		return fmt.Errorf("%w: %w", ErrViolation, err)
	}
	return nil
}

// tagger makes or checks the tags of one direction's frames, in order.
type tagger struct {
	gcm      cipher.AEAD
	nonce    [12]byte
	sequence uint64
	tag      [TagSize]byte
}

func (t *tagger) nextNonce() []byte {
	binary.BigEndian.PutUint64(t.nonce[4:], t.sequence)
	t.sequence++
	return t.nonce[:]
}

// make returns the tag of the next frame, valid until it is called again.
func (t *tagger) make(frame []byte) []byte { return t.gcm.Seal(t.tag[:0], t.nextNonce(), nil, frame) }

// check reports whether the next frame has the right tag.
func (t *tagger) check(frame, tag []byte) bool {
	_, err := t.gcm.Open(nil, t.nextNonce(), tag, frame)
	return err == nil
}
