// Package machine tells how much memory and disk this process has to share out.
package machine
