// Package client is the Go client of a sealbox server.
package client
