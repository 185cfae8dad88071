package server

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"
)

func TestReadersShareOnlyARoundThatHasNotBegun(t *testing.T) {
	var q quorumCheck
	began, answer := make(chan struct{}), make(chan error)
	ask := func() error {
		began <- struct{}{}
		return <-answer
	}
	first := q.join(ask)
	<-began
	second, third := q.join(ask), q.join(ask)
	must.True(t, first != second && second == third)

	answer <- nil
	<-began
	answer <- errors.New("deposed")
	<-second.done
	must.NoError(t, first.err)
	must.Error(t, second.err)
}
