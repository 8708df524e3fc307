package harness

import (
	"fmt"
	"os"
	"runtime"
	"strings"
)

// Machine describes the hardware and software of this run.
func Machine() string {
	parts := []string{fmt.Sprintf("%d cores", runtime.NumCPU())}
	if model, err := ProcField("/proc/cpuinfo", "model name"); err == nil {
		parts[0] += " of " + model
	}
	if kib, err := ProcKiB("/proc/meminfo", "MemTotal"); err == nil {
		parts = append(parts, fmt.Sprintf("%.0f GiB", kib/(1<<20)))
	}
	if release, err := os.ReadFile("/proc/sys/kernel/osrelease"); err == nil {
		version, _, _ := strings.Cut(strings.TrimSpace(string(release)), "-")
		parts = append(parts, "Linux "+version)
	}
	return strings.Join(append(parts, runtime.Version()), ", ")
}

// ProcField returns the value of the first "name: value" line of a file.
func ProcField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}

// ProcKiB is ProcField for a size.
func ProcKiB(path, name string) (kib float64, err error) {
	value, err := ProcField(path, name)
	if err == nil {
		_, err = fmt.Sscanf(value, "%f kB", &kib)
	}
	return kib, err
}
