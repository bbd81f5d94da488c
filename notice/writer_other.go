//go:build !linux

package notice

func hasWriter(string) bool { return false }
