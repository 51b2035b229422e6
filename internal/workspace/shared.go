package workspace

import "strings"

// KeptWhenShared reports whether a sandbox that strangers may share keeps a
// path. Of the home that is only user-installed packages, without the files
// that Python would run as it starts.
func KeptWhenShared(p string, kind Kind) bool {
	if !Below(p, Home) {
		return true
	}
	names := strings.Split(Relative(p, Home), "/")
	if names[0] != ".local" || len(names) > 1 && names[1] != "lib" && names[1] != "bin" {
		return false
	}
	// The user's site folder is .local/lib/python3.X/site-packages.
	const siteDepth = 4
	switch {
	case len(names) > 1 && names[1] == "bin":
		return true
	case len(names) <= siteDepth:
		return kind == Folder // a link could put the site folder where these rules do not look
	}
	module, _, _ := strings.Cut(names[siteDepth], ".")
	return !strings.HasSuffix(names[siteDepth], ".pth") && module != "usercustomize" && module != "sitecustomize"
}
