package publish

import (
	"bytes"
	"encoding/json"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// successFormat is the version of SuccessFile, and of a stage's result.
const successFormat = 1

// File is a published file, as SuccessFile lists it.
type File struct {
	Name      string `json:"name"`
	Partition int    `json:"partition"`
	Input     string `json:"input,omitempty"`
	Size      int64  `json:"size"`
	SHA256    string `json:"sha256"`
}

func filesOf(partition int, m *gavelv1.Manifest) []File {
	files := make([]File, len(m.GetFiles()))
	for i, file := range m.GetFiles() {
		files[i] = File{Name: file.GetName(), Partition: partition, Input: m.GetInput(), Size: file.GetSize(), SHA256: file.GetSha256()}
	}
	return files
}

func (f File) record() *gavelv1.StagedFile {
	return &gavelv1.StagedFile{Name: f.Name, Size: f.Size, Sha256: f.SHA256}
}

// listing is the content of SuccessFile, and of the copy that the log keeps.
type listing struct {
	Format int    `json:"format"`
	Files  []File `json:"files"`
	// Nonce is set on S3. A rerun may write the same list, and the nonce keeps its ETag different from the one that an
	// older entry deletes.
	Nonce string `json:"nonce,omitempty"`
	// Fingerprint is the stage's. Only the log's copy has it.
	Fingerprint string `json:"fingerprint,omitempty"`
}

func (l listing) encode() ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(l)
	return text.Bytes(), err
}

// result is what the servers keep of a published stage.
type result struct {
	Format int `json:"format"`
	Value  struct {
		SuccessSHA256 string `json:"successSha256"`
	} `json:"value"`
}

func resultOf(marker *gavelv1.StagedFile) ([]byte, error) {
	r := result{Format: successFormat}
	r.Value.SuccessSHA256 = marker.GetSha256()
	return json.Marshal(r)
}
