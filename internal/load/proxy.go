package load

import (
	"context"
	"fmt"
	"sync"
)

// Proxy is a simulated Envoy. It asks for clusters, then for their endpoints and secrets, and once they are warm for
// listeners and what those need. It ACKs everything, but clusters only when they are warm.
type Proxy struct {
	config Config
	stream *Stream
	// done is closed when the stream's goroutine has ended.
	done chan struct{}

	mu    sync.Mutex
	envoy *envoy
	// err is why the stream ended.
	err error
	// changed is closed and replaced after each response, and when the stream ends.
	changed chan struct{}
}

// State is what a Proxy holds. Its maps belong to the Proxy, so it is valid only during a call from Wait or Inspect.
type State struct {
	Resources map[Type]map[string]Resource
	// Ready is set when clusters and listeners have arrived, with all that they refer to.
	Ready bool
	// Responses counts the responses on the current stream.
	Responses int
	// Received counts the resources in them.
	Received int
}

// Connect starts a Proxy that runs until ctx ends, its stream fails or Close is called.
func Connect(ctx context.Context, config Config) (*Proxy, error) {
	p := &Proxy{config: config, envoy: newEnvoy(config.Delta), changed: make(chan struct{})}
	p.envoy.onDemand = config.OnDemand
	if err := p.Reconnect(ctx, config.Address); err != nil {
		return nil, err
	}
	return p, nil
}

// Reconnect moves to a new stream, perhaps to another server, and tells it what the Proxy holds. It must not be called
// at the same time as itself or Close.
func (p *Proxy) Reconnect(ctx context.Context, address string) error {
	p.Close()
	p.config.Address = address
	stream, err := Open(ctx, p.config)
	if err != nil {
		return err
	}
	p.stream = stream
	p.done = make(chan struct{})
	var requests []Request
	p.update(func() {
		p.err = nil
		requests = p.envoy.connected()
	})
	go func() {
		defer close(p.done)
		defer stream.Close()
		err := p.run(stream, requests)
		p.update(func() { p.err = err })
	}()
	return nil
}

// run sends the first requests, and then answers responses until the stream fails.
func (p *Proxy) run(stream *Stream, requests []Request) error {
	for {
		for _, r := range requests {
			if err := stream.Send(r); err != nil {
				return err
			}
		}
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		p.update(func() {
			requests = p.envoy.receive(response)
			if p.config.Observe != nil {
				p.config.Observe(response, p.envoy.State)
			}
		})
	}
}

// update runs change under the lock, and wakes those who Wait.
func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

// Inspect calls look with the current state. Look must not call the Proxy.
func (p *Proxy) Inspect(look func(State)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	look(p.envoy.State)
}

// Wait returns nil once a condition holds, which it checks now and after responses. If the stream ends first, the error
// wraps the reason. The condition must not call the Proxy.
func (p *Proxy) Wait(ctx context.Context, condition func(State) bool) error {
	for {
		met, changed, err := p.check(condition)
		switch {
		case met:
			return nil
		case err != nil:
			return fmt.Errorf("the stream ended: %w", err)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p *Proxy) check(condition func(State) bool) (met bool, changed <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return condition(p.envoy.State), p.changed, p.err
}

// Ended waits for the end of the stream, and returns the reason.
func (p *Proxy) Ended() error {
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Close ends the stream. The Proxy keeps what it holds, and may Reconnect.
func (p *Proxy) Close() {
	if p.stream != nil {
		p.stream.Close()
		<-p.done
	}
}
