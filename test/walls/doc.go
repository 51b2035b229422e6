// Package walls tests the outer walls through the real binary: on both local
// backends, as root and as an ordinary user.
package walls
