package driver

import "github.com/gavel/gavel/internal/publish"

const (
	// SuccessFile is written last in an output directory, and lists its files.
	SuccessFile = publish.SuccessFile
	// PrivateDir is Gavel's own part of an output directory. Spark, Hive and Hadoop skip names that start with "_".
	PrivateDir = publish.PrivateDir
)

// File is a published file, as SuccessFile lists it.
type File struct {
	// Name is relative to the output directory, with "/" between directories.
	Name      string `json:"name"`
	Partition int    `json:"partition"`
	Input     string `json:"input,omitempty"`
	Size      int64  `json:"size"`
	SHA256    string `json:"sha256"`
}

func exported(published []publish.File, err error) ([]File, error) {
	if err != nil {
		return nil, err
	}
	files := make([]File, len(published))
	for i, file := range published {
		files[i] = File(file)
	}
	return files, nil
}

// CheckName tells whether a file can be published under a name: it must stay inside the output directory, and out of
// Gavel's part of it.
func CheckName(name string) error {
	return publish.CheckName(name)
}
