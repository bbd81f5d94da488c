package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"io"

	"github.com/gavel/gavel/internal/fileio"
)

// HashFile gives the SHA-256 in hex.
func HashFile(path string) (size int64, sum string, err error) {
	file, err := fileio.Open(path)
	if err != nil {
		return 0, "", err
	}
	defer file.Close()
	return hashAll(file)
}

func hashAll(content io.Reader) (size int64, sum string, err error) {
	hash := sha256.New()
	size, err = fileio.Copy(hash, content)
	return size, hex.EncodeToString(hash.Sum(nil)), err
}
