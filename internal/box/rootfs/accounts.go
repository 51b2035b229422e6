package rootfs

import (
	"fmt"
	"path"
	"strings"

	"github.com/sealbox-dev/sealbox/internal/channel"
)

// addAccounts plans a folder's passwd and group, which give the guest this name.
func (p *Plan) addAccounts(folder, name, home string) {
	guest := fmt.Sprintf("%s:x:%d:%[2]d:%[1]s:%[3]s:/bin/sh\n", name, channel.GuestUID, home)
	p.AddFile(folder+"/passwd", []byte("root:x:0:0:root:/:/bin/sh\n"+guest+"nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"))
	p.AddFile(folder+"/group", fmt.Appendf(nil, "root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", name, channel.GuestUID))
}

// addUserCovers plans channel.UserCovers. What the environment has in /home is reached through links.
func (p *Plan) addUserCovers() {
	const covers = channel.UserCovers
	p.addAccounts(covers, path.Base(channel.UserDir), channel.UserDir)
	p.Folders = append(p.Folders, covers+"/homes", covers+channel.HomeDir, covers+channel.UserDir)
	var planned []string
	for _, mount := range p.Mounts {
		planned = append(planned, mount.Path)
	}
	for _, link := range p.Links {
		planned = append(planned, link.Path)
	}
	for _, name := range planned {
		if below, ok := strings.CutPrefix(name, "/home/"); ok {
			top, _, _ := strings.Cut(below, "/")
			p.Links = append(p.Links, Link{covers + "/home/" + top, covers + "/homes/" + top})
		}
	}
}
