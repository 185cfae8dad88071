package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	tab context.Context
}

// newBrowser fails the test if a page throws, or breaks its content security policy.
func newBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.StartTimeout(2*patience), chromedp.WindowSize(1280, 900),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, endBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	tab, closeTab := chromedp.NewContext(allocator)
	messages, drained := chromedp.Console(tab), make(chan struct{})
	go func() {
		defer close(drained)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("in the browser: %s", message)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		endBrowser()
		<-drained
	})
	return &browser{t, tab}
}

func inBrowser[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	must.NoError(b.t, err)
	return result
}

func (b *browser) open(path string) {
	b.t.Helper()
	inBrowser(b, chromedp.Navigate("http://127.0.0.1:4646"+path))
}

func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	return inBrowser(b, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
}

// text returns what an element shows, with one space between words.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval(`document.querySelector(%q)?.innerText.replace(/\s+/g, ' ')`, selector)
}

// shows waits until an element shows each of the texts.
func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	for _, want := range texts {
		eventuallyShows(b.t, want, func() string { return b.text(selector) })
	}
}

// focus waits for the control that has a text, and focuses it.
func (b *browser) focus(selector, text string) {
	b.t.Helper()
	eventuallyShows(b.t, "true", func() string {
		return b.eval(`[...document.querySelectorAll(%q)].some(e => e.innerText.includes(%q) && (e.focus(), true))`, selector, text)
	})
}

// press uses a link or a button by keyboard.
func (b *browser) press(selector, text string) {
	b.t.Helper()
	b.focus(selector, text)
	b.keys("\r")
}

// search reaches the page's search box by its shortcut, and types there.
func (b *browser) search(text string) {
	b.t.Helper()
	b.keys("/\b" + text) // unlike a keyboard, chromedp types a key even if the page takes it for itself
}

func (b *browser) keys(keys string) {
	b.t.Helper()
	inBrowser(b, chromedp.KeyEvent(keys))
}
