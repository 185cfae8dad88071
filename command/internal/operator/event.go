package operator

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func EventCommand() *cobra.Command {
	return cli.NewGroup("event", "Follow the changes in the cluster", newEventStreamCommand())
}

func newEventStreamCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stream",
		Short: "Print events as they happen, until interrupted",
		Long: `Print events as they happen, one a line, until interrupted.
The topics are Job, Allocation, Evaluation, Deployment, Service, Node, NodePool, CSIVolume,
ACLPolicy and ACLToken. All of them together, the default, need a management token.`,
		Example: `berth event stream -topic Job -topic Allocation:web
			berth event stream -namespace '*' -json -index 1200`,
		Args: cli.Takes(0, 0),
	}
	topics := cmd.Flags().StringArray("topic", nil, "Follow only this `TOPIC`, or TOPIC:KEY, where KEY is an ID or a job; repeatable")
	from := cmd.Flags().Uint64("index", 0, "Start at this Raft `index` instead of now")
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		body, err := s.Client.Stream(s.Ctx, "event/stream", url.Values{"topic": *topics, "index": {strconv.FormatUint(*from, 10)}})
		if err != nil {
			return err
		}
		defer body.Close()
		resume := ""
		for frames := json.NewDecoder(body); ; {
			var frame api.EventFrame
			switch err := frames.Decode(&frame); {
			case s.Ctx.Err() != nil:
				return nil
			case err != nil:
				return fmt.Errorf("the stream has ended: %w%s", err, resume)
			case frame.Error != "":
				return errors.New(frame.Error)
			}
			for _, event := range frame.Events {
				if err := showEvent(s, event); err != nil {
					return err
				}
				resume = fmt.Sprintf("\nTo go on, add -index %d", frame.Index+1)
			}
		}
	})
}

func showEvent(s *cli.Session, event api.Event) error {
	if s.Is("json") && s.Flag("t") == "" {
		line, err := json.Marshal(event)
		if err != nil {
			return err
		}
		return s.Data(string(line) + "\n")
	}
	var payload map[string]any
	if err := json.Unmarshal(event.Payload, &payload); err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(struct {
			api.Event
			Payload map[string]any
		}{event, payload})
	}
	key := event.Key
	if event.Topic == "Allocation" || event.Topic == "Evaluation" || event.Topic == "Deployment" || event.Topic == "Node" {
		key = s.ID(key)
	}
	line := fmt.Sprintf("%-7d %-10s %-22s %s", event.Index, event.Topic, event.Type, key)
	if event.Namespace != "" && s.Client.Namespace == api.AllNamespaces {
		line += " Namespace=" + event.Namespace
	}
	thing, _ := payload[event.Topic].(map[string]any)
	for _, field := range []string{"JobID", "ServiceName", "Status", "DesiredStatus", "ClientStatus"} {
		if value, _ := thing[field].(string); value != "" {
			line += " " + field + "=" + value
		}
	}
	s.Linef("%s", line)
	return nil
}
