package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/gavel/gavel/internal/bench"
)

const (
	etcdPort     = 17379
	etcdPeerPort = 17380
)

// startEtcd changes one setting: it allows larger transactions, for the client that batches.
func (w workshop) startEtcd(ctx context.Context, cuttable bool, flags ...string) (*cluster, error) {
	c, err := w.newCluster(cuttable)
	if err != nil {
		return nil, err
	}
	var members []string
	for _, s := range c.servers {
		members = append(members, filepath.Base(s.dir)+"=http://"+at(s.public, etcdPeerPort))
	}
	for _, s := range c.servers {
		s.args = append([]string{
			filepath.Join(w.dir, "etcd"), "--name", filepath.Base(s.dir), "--data-dir", s.dir, "--initial-cluster", strings.Join(members, ","),
			"--listen-peer-urls", "http://" + at(s.private, etcdPeerPort), "--initial-advertise-peer-urls", "http://" + at(s.public, etcdPeerPort),
			"--listen-client-urls", "http://" + at(s.public, etcdPort), "--advertise-client-urls", "http://" + at(s.public, etcdPort),
			"--max-txn-ops", "4096", "--log-level", "error",
		}, flags...)
	}
	c.leads = func(ctx context.Context, s *server) (bool, error) {
		e, err := dialEtcd(s)
		if err != nil {
			return false, err
		}
		defer e.Close()
		if _, err := e.Get(ctx, "any"); err != nil { // A linearizable read shows that it has caught up.
			return false, err
		}
		status, err := e.Status(ctx, e.Endpoints()[0])
		return err == nil && status.Leader == status.Header.GetMemberId(), err
	}
	return c, c.start(ctx, etcdPeerPort)
}

func dialEtcd(s *server) (*clientv3.Client, error) {
	redial := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: pollInterval, Multiplier: 1, MaxDelay: pollInterval}, MinConnectTimeout: time.Second}
	return clientv3.New(clientv3.Config{Endpoints: []string{at(s.public, etcdPort)}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithConnectParams(redial)}})
}

// etcd is a bench.System. A partition is a key, and a commit is a transaction that creates it if it is absent.
type etcd struct {
	clients []*clientv3.Client
	// send is how a commit gets to the cluster.
	send func(ctx context.Context, caller int, commit clientv3.Op) (*clientv3.TxnResponse, error)
}

// withEtcd gives a function one client for each server in a list.
func withEtcd(ctx context.Context, servers []*server, use func(*etcd) error) error {
	e := &etcd{}
	e.send = e.sendStraight
	for _, s := range servers {
		c, err := dialEtcd(s)
		if err != nil {
			return err
		}
		defer c.Close()
		if _, err := c.Get(ctx, "any"); err != nil { // It connects before the clock starts.
			return err
		}
		e.clients = append(e.clients, c)
	}
	return use(e)
}

func (e *etcd) sendStraight(ctx context.Context, caller int, commit clientv3.Op) (*clientv3.TxnResponse, error) {
	response, err := e.clients[caller%len(e.clients)].Do(ctx, commit)
	return response.Txn(), err
}

// sendToAny is for a failover, in which etcd's client would keep waiting on a silent server. It tries the next server every few
// milliseconds, and takes the first answer to any try.
func (e *etcd) sendToAny(ctx context.Context, _ int, commit clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answers := make(chan *clientv3.TxnResponse, 1)
	for try := 0; ; try++ {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, 10*pollInterval)
			defer cancel()
			if response, err := e.sendStraight(ctx, try, commit); err == nil {
				select {
				case answers <- response:
				default:
				}
			}
		}()
		select {
		case response := <-answers:
			return response, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval / 2):
		}
	}
}

func (e *etcd) NewLedger(context.Context, int) (bench.Ledger, error) {
	return &keys{etcd: e, prefix: rand.Text()[:12] + "/"}, nil
}

type keys struct {
	*etcd
	prefix string
}

func (k *keys) Commit(ctx context.Context, caller int, request bench.Request) (bool, error) {
	key, manifest := string(binary.BigEndian.AppendUint32([]byte(k.prefix), uint32(request.Partition))), request.Manifest()
	absent := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
	response, err := k.send(ctx, caller, clientv3.OpTxn([]clientv3.Cmp{absent}, []clientv3.Op{clientv3.OpPut(key, string(manifest))}, []clientv3.Op{clientv3.OpGet(key)}))
	if err != nil || response.Succeeded {
		return err == nil, err
	}
	held := response.Responses[0].GetResponseRange().GetKvs()
	if len(held) != 1 {
		return false, errors.New("the key exists, and was not read")
	}
	return bytes.Equal(held[0].Value, manifest), nil // An earlier try may have won.
}

func (k *keys) Winners(ctx context.Context, visit func(int32, []byte)) error {
	for from := k.prefix; ; {
		page, err := k.clients[0].Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(k.prefix)), clientv3.WithLimit(50_000))
		if err != nil {
			return err
		}
		for _, pair := range page.Kvs {
			visit(int32(binary.BigEndian.Uint32(pair.Key[len(k.prefix):])), pair.Value)
			from = string(pair.Key) + "\x00"
		}
		if !page.More {
			return nil
		}
	}
}

// Drop leaves the keys: each turn has a new cluster.
func (*keys) Drop(context.Context) error { return nil }
