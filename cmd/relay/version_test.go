package main

import (
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
)

func TestVersionPrefersTheStampToBuildInfo(t *testing.T) {
	t.Parallel()
	fromGit := &debug.BuildInfo{Main: debug.Module{Version: "v1.2.3"}, Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: "abc"}}}
	for _, c := range []struct {
		stamp           string
		info            *debug.BuildInfo
		version, commit string
	}{
		{"", fromGit, "v1.2.3", "abc"},
		{"v2.0.0", fromGit, "v2.0.0", "abc"},
		{"", &debug.BuildInfo{Main: debug.Module{Version: "(devel)"}}, "unknown", ""},
		{"", nil, "unknown", ""},
	} {
		if got := describeBuild(c.stamp, c.info); got.Version != c.version || got.Commit != c.commit {
			t.Errorf("stamp %q gave %+v, want %s and commit %q", c.stamp, got, c.version, c.commit)
		}
	}
}

func TestVersionIsACommandAndAFlagButNoVariable(t *testing.T) {
	t.Setenv("RELAY_VERSION", "1.2.3") // as a deployment script might have it
	for _, command := range []string{"version", "--version", "serve --version"} {
		code, out, errOut := runRelay(t.Context(), "", strings.Fields(command)...)
		if code != 0 || !strings.HasPrefix(out, "relay ") || !strings.HasSuffix(out, runtime.GOARCH+")\n") || strings.Count(out, "\n") != 1 {
			t.Errorf("relay %s: exit %d with %q, %q", command, code, out, errOut)
		}
	}
}

func TestOnlyServersAreRefusedOnWindows(t *testing.T) {
	t.Parallel()
	for command, refused := range map[string]bool{
		"serve": true, "director": true, "cell": true, "dev": true,
		"expose 22": false, "connect": false, "cells": false, "doctor": false,
	} {
		_, err := newParser(&console{}, refuseServersOn("windows")).Parse(strings.Fields(command))
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), "WSL") {
			t.Errorf("relay %s gave %v", command, err)
		}
	}
}
