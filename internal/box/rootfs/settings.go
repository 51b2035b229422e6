package rootfs

import (
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/sealbox-dev/sealbox/internal/channel"
	"github.com/sealbox-dev/sealbox/internal/environment"
)

// Bounds on what is copied from /etc, which an image may fill as it likes.
const (
	maxSettingSize = 2 << 20
	maxSettings    = 1000
	maxSettingsSum = 16 << 20
)

// isSetting reports whether an entry of /etc is copied: libraries need it, and
// it holds no secret and nothing about the host's users or network.
func isSetting(name string) bool {
	return slices.ContainsFunc([]string{
		"ld.so.cache", "ld.so.conf", "ld-musl-*.path",
		"localtime", "timezone", "locale.alias",
		"mime.types", "magic", "magic.mime", "services", "protocols", "shells", "papersize",
		"os-release", "debian_version", "alpine-release",
		"fonts", "matplotlibrc", "python3*", "ImageMagick-*", "java-*-openjdk", "crypto-policies",
	}, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

func (p *Plan) addSettings(root string) {
	p.addAccounts("/etc", "sandbox", channel.HomeDir)
	for name, text := range map[string]string{
		"hostname":    Hostname + "\n",
		"hosts":       "127.0.0.1 localhost\n127.0.1.1 " + Hostname + "\n::1 localhost ip6-localhost\n",
		"resolv.conf": "nameserver " + channel.ResolverAddress + "\n",
		// Where no resolver listens, the second look at the files makes a name unknown, and not worth another try.
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns files\nservices: files\nprotocols: files\n",
	} {
		p.AddFile("/etc/"+name, []byte(text))
	}
	p.Links = append(p.Links, Link{"/etc/mtab", "/proc/self/mounts"})

	// The rest of /etc/ssl and /etc/pki may hold keys.
	names := []string{
		"/etc/ssl/openssl.cnf", "/etc/ssl/cert.pem", channel.TrustedFile,
		"/etc/pki/tls/openssl.cnf", "/etc/pki/tls/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt",
	}
	if etc, err := environment.Resolve(root, "/etc", nil); err == nil {
		entries, _ := os.ReadDir(root + etc)
		for _, entry := range entries {
			if isSetting(entry.Name()) {
				names = append(names, "/etc/"+entry.Name())
			}
		}
	}
	c := copier{Plan: p}
	for _, name := range names {
		source, err := environment.Resolve(root, name, nil)
		if err == nil && environment.Within("/usr/share", source) {
			p.Links = append(p.Links, Link{name, source}) // a time zone's name is read from its link
		} else if err == nil {
			c.copy(name, root+source)
		}
	}
	p.addTrustedFile()
}

// addTrustedFile plans it for a system that keeps its certificates elsewhere, or has none.
func (p *Plan) addTrustedFile() {
	for _, name := range []string{channel.TrustedFile, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"} {
		if slices.ContainsFunc(p.Files, func(f File) bool { return f.Path == name }) {
			p.Links = append(p.Links, Link{channel.TrustedFile, name}) // it gives way to a file
			return
		}
	}
	p.AddFile(channel.TrustedFile, nil)
}

type copier struct {
	*Plan
	entries, bytes int
}

// copy takes only what every user of the host may read.
func (c *copier) copy(name, source string) {
	info, err := os.Lstat(source)
	if c.entries++; err != nil || c.entries > maxSettings || info.Mode().Perm()&0o004 == 0 {
		return
	}
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		if target, err := os.Readlink(source); err == nil {
			c.Links = append(c.Links, Link{name, target})
		}
	case info.IsDir():
		c.Folders = append(c.Folders, name)
		entries, _ := os.ReadDir(source)
		for _, entry := range entries {
			c.copy(name+"/"+entry.Name(), source+"/"+entry.Name())
		}
	case info.Mode().IsRegular() && info.Size() <= maxSettingSize && c.bytes < maxSettingsSum:
		if content, err := os.ReadFile(source); err == nil {
			c.AddFile(name, content)
			c.bytes += len(content)
		}
	}
}
