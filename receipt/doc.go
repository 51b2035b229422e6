// Package receipt signs and verifies sealbox's receipts.
package receipt
