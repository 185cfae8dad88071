package alloc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

// tailOptions is the flags that say which part of a log or a file to print.
type tailOptions struct {
	follow, tail bool
	lines, bytes int
}

func (o *tailOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&o.follow, "f", false, "Go on printing as the task writes")
	flags.BoolVar(&o.tail, "tail", false, "Start near the end: 10 lines before it, or as -n or -c says")
	flags.IntVar(&o.lines, "n", -1, "Start this `number` of lines before the end")
	flags.IntVar(&o.bytes, "c", -1, "Start this `number` of bytes before the end")
}

// settle checks the flags, and fills in the default.
func (o *tailOptions) settle(cmd *cobra.Command) error {
	if o.lines >= 0 && o.bytes >= 0 {
		return cli.UsageError(cmd, "-n and -c cannot be used together")
	}
	if o.tail && o.lines < 0 && o.bytes < 0 {
		o.lines = 10
	}
	return nil
}

func (o *tailOptions) print(ctx context.Context, text remoteText, w io.Writer) error {
	fromEnd := o.bytes
	if o.lines >= 0 {
		last, err := text.lastLines(ctx, o.lines)
		if err != nil {
			return err
		}
		if !o.follow {
			_, err = w.Write(last)
			return err
		}
		fromEnd = len(last)
	}
	return text.copy(ctx, w, fromEnd, o.follow)
}

// remoteText is a task's log or an allocation's file.
type remoteText struct {
	client apiclient.Client
	route  string
	query  url.Values // names the text
}

// copy writes the text's last fromEnd bytes or, if that is negative, all of it.
func (l remoteText) copy(ctx context.Context, w io.Writer, fromEnd int, follow bool) error {
	query := url.Values{"follow": cli.FlagValue(follow), "origin": {"start"}}
	maps.Copy(query, l.query)
	if fromEnd >= 0 {
		query.Set("origin", "end")
		query.Set("offset", strconv.Itoa(fromEnd))
	}
	body, err := l.client.Stream(ctx, l.route, query)
	if err != nil {
		return err
	}
	defer body.Close()
	for frames := json.NewDecoder(body); ; {
		var frame api.StreamFrame
		if err := frames.Decode(&frame); errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("the stream broke off, as when an agent stops or the token loses its right: %w", err)
		}
		if _, err := w.Write(frame.Data); err != nil {
			return err
		}
	}
}

// lastLines reads ever more of the text's end until that holds n whole lines.
func (l remoteText) lastLines(ctx context.Context, n int) ([]byte, error) {
	for size := 16 << 10; ; size *= 4 {
		var end bytes.Buffer
		if err := l.copy(ctx, &end, size, false); err != nil {
			return nil, err
		}
		if lines := slices.Collect(bytes.Lines(end.Bytes())); len(lines) > n || end.Len() < size {
			return bytes.Join(lines[max(0, len(lines)-n):], nil), nil
		}
	}
}
