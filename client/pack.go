package client

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Uploaded answers UploadDir.
type Uploaded struct {
	ArchiveInfo
	Skipped []string // the sockets, FIFOs and devices that were left out
}

// UploadDir merges what a local folder holds into a folder of a sandbox, or
// into the workspace if that is empty, all or nothing. Links are sent as links,
// and modes and times are kept.
func (c *Client) UploadDir(ctx context.Context, sandbox, local, folder string) (*Uploaded, error) {
	archive, sink := io.Pipe()
	buffered := bufio.NewWriterSize(sink, 256<<10)
	p := &packer{Writer: tar.NewWriter(buffered), local: local, first: map[fileID]string{}}
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := p.addFolder("")
		if err == nil {
			err = p.Close()
		}
		if err == nil {
			err = buffered.Flush()
		}
		sink.CloseWithError(err)
	}()
	info, err := c.PutArchive(ctx, sandbox, folder, archive)
	_ = archive.Close()
	<-done
	if err != nil {
		return nil, err
	}
	return &Uploaded{*info, p.skipped}, nil
}

type fileID struct{ device, inode uint64 }

type packer struct {
	*tar.Writer
	local   string
	first   map[fileID]string // the name under which a file with several was sent
	skipped []string
}

// addFolder adds what is below a prefix, which is empty or ends in a slash.
func (p *packer) addFolder(prefix string) error {
	entries, err := os.ReadDir(p.path(prefix))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil {
			err = p.add(prefix+entry.Name(), info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) path(name string) string { return filepath.Join(p.local, filepath.FromSlash(name)) }

func (p *packer) add(name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	id, shared := sharedID(info)
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		if err := p.WriteHeader(header); err != nil {
			return err
		}
		return p.addFolder(header.Name)
	case info.Mode().Type() == fs.ModeSymlink:
		if header.Linkname, err = os.Readlink(p.path(name)); err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(header.Linkname)
	case !info.Mode().IsRegular():
		p.skipped = append(p.skipped, name)
		return nil
	case shared && p.first[id] != "":
		header.Typeflag, header.Linkname = tar.TypeLink, p.first[id]
	default:
		if shared {
			p.first[id] = name
		}
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return p.addFile(header)
	}
	return p.WriteHeader(header)
}

func (p *packer) addFile(header *tar.Header) error {
	file, err := os.Open(p.path(header.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := p.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(p, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read", file.Name())
	}
	return err
}
