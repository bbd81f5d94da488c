package driver_test

import (
	"errors"
	"sync"
)

var errKilled = errors.New("the driver was killed")

// gate holds all the goroutines of a driver once any of them reaches a certain step.
type gate struct {
	// held is closed when the driver reaches that step, and opened is closed when it may go on.
	held, opened chan struct{}
	inFlight     sync.WaitGroup

	mu sync.Mutex
	// left counts the steps before the hold. If it is negative, the driver is never held.
	left int
	at   string
	dead bool
}

func newGate() *gate {
	return &gate{held: make(chan struct{}), opened: make(chan struct{}), left: -1}
}

func (g *gate) holdAt(step int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.left = step
}

// during takes a step and then calls do, which a test can wait for through inFlight.
func (g *gate) during(step string, do func() error) error {
	g.mu.Lock()
	if g.left--; g.left == -1 {
		g.at = step
		close(g.held)
	}
	if g.at != "" {
		g.mu.Unlock()
		<-g.opened
		g.mu.Lock()
	}
	if g.dead {
		g.mu.Unlock()
		return errKilled
	}
	g.inFlight.Add(1)
	g.mu.Unlock()
	defer g.inFlight.Done()
	return do()
}

func (g *gate) step(name string) error { return g.during(name, func() error { return nil }) }

// kill leaves the driver held, since a driver that returned would clean up. Once the gate opens, everything that it tries fails.
func (g *gate) kill() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dead = true
}
