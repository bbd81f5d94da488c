package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	reducers = 4
	// missingHeader names the input that a reduce task could not fetch.
	missingHeader = "Missing-Input"
)

func (w *worker) routes() http.Handler {
	task := func(run func(http.ResponseWriter, *http.Request, []string) error) http.HandlerFunc {
		return func(reply http.ResponseWriter, request *http.Request) {
			log.Printf("running %q", request.URL.Path)
			input, err := io.ReadAll(request.Body)
			if time.Sleep(w.delay); err == nil {
				err = run(reply, request, strings.Fields(string(input)))
			}
			if err != nil {
				http.Error(reply, err.Error(), http.StatusInternalServerError)
			}
		}
	}
	mux := http.NewServeMux()
	mux.Handle("POST /map/", task(w.runMap))
	mux.Handle("POST /copy/", task(w.runCopy))
	mux.Handle("POST /reduce/", task(runReduce))
	mux.Handle("GET /", http.FileServer(http.Dir(w.dir)))
	return mux
}

// runMap writes each word to its reducer's file.
func (w *worker) runMap(reply http.ResponseWriter, _ *http.Request, words []string) error {
	var files [reducers][]byte
	for _, word := range words {
		reducer := crc32.ChecksumIEEE([]byte(word)) % reducers
		files[reducer] = fmt.Appendln(files[reducer], word)
	}
	return w.serve(reply, files)
}

// runCopy takes over the files of another worker's map task.
func (w *worker) runCopy(reply http.ResponseWriter, request *http.Request, urls []string) (err error) {
	if len(urls) != 1 {
		return errors.New("a copy needs one URL")
	}
	var files [reducers][]byte
	for reducer := range files {
		if files[reducer], err = fetch(request.Context(), fmt.Sprint(urls[0], "/", reducer)); err != nil {
			return err
		}
	}
	return w.serve(reply, files)
}

// serve stores a map task's files, and replies with their URL.
func (w *worker) serve(reply http.ResponseWriter, files [reducers][]byte) error {
	dir, err := os.MkdirTemp(w.dir, "")
	if err != nil {
		return err
	}
	for reducer, content := range files {
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(reducer)), content, 0o666); err != nil {
			return err
		}
	}
	fmt.Fprintf(reply, "http://%s/%s", w.address, filepath.Base(dir))
	return nil
}

// runReduce fetches one file from each map task, in order, and stops at the first that fails.
func runReduce(reply http.ResponseWriter, request *http.Request, urls []string) error {
	counts := map[string]int{}
	for i, url := range urls {
		fetched, err := fetch(request.Context(), url)
		if err != nil {
			reply.Header().Set(missingHeader, strconv.Itoa(i))
			return err
		}
		for word := range strings.FieldsSeq(string(fetched)) {
			counts[word]++
		}
	}
	for _, word := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintln(reply, word, counts[word])
	}
	return nil
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	got, err := call(ctx, http.MethodGet, url, nil)
	if err == nil && got.status != http.StatusOK {
		err = errors.New(http.StatusText(got.status))
	}
	return got.body, err
}
