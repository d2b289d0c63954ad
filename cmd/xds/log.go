package main

import (
	"io"
	"log/slog"

	"github.com/spf13/pflag"
)

// logFlags say what the server logs, and how.
type logFlags struct {
	level  string
	format string
}

func (f *logFlags) register(flags *pflag.FlagSet) {
	f.level = "info"
	f.format = "text"
	choiceVar(flags, &f.level, "log-level", "least severe level to log", "debug", "info", "warn", "error")
	choiceVar(flags, &f.format, "log-format", "format of the log on standard error", "text", "json")
}

func (f *logFlags) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.level)) // the flag admits only slog's names
	options := &slog.HandlerOptions{Level: level}
	if f.format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
