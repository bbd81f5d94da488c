package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/bench"
)

const (
	gavelPort = 17600 + iota
	gavelRaftPort
	gavelGossipPort
)

// startGavel changes no setting that bears on speed.
func (w workshop) startGavel(ctx context.Context, cuttable bool) (*cluster, error) {
	c, err := w.newCluster(cuttable)
	if err != nil {
		return nil, err
	}
	for _, s := range c.servers {
		s.args = []string{
			filepath.Join(w.dir, "gavel"), "server", "--data-dir", s.dir, "--bind", at(s.private, gavelPort), "--gossip-bind", at(s.public, gavelGossipPort),
			"--advertise", s.public.String(), "--join", strings.Join(c.gavelAddresses(), ","), "--expect", fmt.Sprint(serverCount), "--pprof",
		}
	}
	c.leads = func(ctx context.Context, s *server) (bool, error) {
		if _, err := s.get(ctx, "/readyz"); err != nil {
			return false, err
		}
		gauges, err := s.gauges(ctx)
		if err == nil && gauges["gavel_is_leader"] == 1 && gauges["gavel_healthy_voters"] != serverCount {
			err = errors.New("a follower is behind")
		}
		return gauges["gavel_is_leader"] == 1, err
	}
	return c, c.start(ctx, gavelPort, gavelRaftPort)
}

// withJob gives a new job in a Gavel cluster to a function.
func withJob(ctx context.Context, c *cluster, clients int, use func(bench.System) error) error {
	job, err := bench.OpenJob(ctx, client.Config{Servers: c.gavelAddresses()}, clients, "bench/", patience)
	if err != nil {
		return err
	}
	return errors.Join(use(job), job.Close(patience))
}

// get fetches a page of a Gavel server's.
func (s *server) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+at(s.private, gavelPort)+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", path, page)
	}
	return string(page), err
}

// gauges gives a Gavel server's gauges, by name.
func (s *server) gauges(ctx context.Context) (map[string]float64, error) {
	page, err := s.get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	gauges := map[string]float64{}
	for name, family := range families {
		gauges[name] = family.GetMetric()[0].GetGauge().GetValue()
	}
	return gauges, err
}
