// Package tree is the orchestrator's hold on a sandbox's files. It writes the
// server's changes into them, and finds the changes that guests have made.
//
// Guests own those files and may change them at any moment. So the tree reaches
// them only through descriptors taken before any guest code ran, a name at a
// time. It follows no link, opens only regular files, and bounds every listing.
//
// A scan looks where the kernel says that something happened. Where the kernel
// cannot say, it reads everything again: that is slower, and misses nothing.
package tree
