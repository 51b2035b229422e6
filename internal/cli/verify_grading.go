package cli

import (
	"errors"

	"github.com/sealbox-dev/sealbox/receipt"
)

func (s *saved) openGrading(data []byte, trusted []receipt.Key) (err error) {
	if s.grading, s.Receipt, err = receipt.OpenGrading(data, trusted); err == nil {
		s.envelope = s.grading.Receipt
	}
	s.Checked = checkedGrading
	return err
}

// checkGradingRequest demands that a grading answers the request in a file.
func (s *saved) checkGradingRequest(name string) error {
	if s.grading == nil {
		return errors.New("--request needs the whole reply to a grading, as its receipt alone lacks the salt")
	}
	data, err := readText(name, maxSavedResult)
	if err != nil {
		return err
	}
	request, err := gradeRequestOf(as[members](data))
	if err != nil {
		return withHint(errors.New(name+": "+err.Error()), "give the JSON that was sent, or one line of what `sealbox grade` read")
	}
	demands := request.Demands(s.grading)
	if request.Nonce == "" {
		demands.Nonce = nil // a client chose one
	}
	return s.blame(s.Receipt.Check(demands))
}
