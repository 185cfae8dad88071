package wireguard

import (
	"errors"
	"fmt"
	"log"
	"net"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"github.com/berth-scheduler/berth/client/internal/resident"
)

// program is wireguard-go for the interface after which its directory is named. It saves nothing.
var program = resident.Program{Name: "berth-wireguard", Serve: serve}

func init() { program.ServeIfAsked() }

func serve(dir string, listener *net.UnixListener) error {
	link, err := attach(filepath.Base(dir))
	if err != nil {
		return err
	}
	// A peer that cannot be reached is an error every few seconds, and the log is never rotated.
	rarely := &rate.Sometimes{First: 20, Interval: 10 * time.Minute}
	tunnel := device.NewDevice(link, conn.NewDefaultBind(), &device.Logger{
		Verbosef: device.DiscardLogf,
		Errorf:   func(format string, args ...any) { rarely.Do(func() { log.Printf(format, args...) }) },
	})
	if err := tunnel.Up(); err != nil {
		return err
	}
	go func() {
		for {
			agent, err := listener.Accept()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // Most likely out of descriptors, which passes.
				continue
			}
			go tunnel.IpcHandle(agent)
		}
	}()
	<-tunnel.Wait()
	return errors.New("the interface was deleted")
}

// attach waits a moment for the interface's last user, whose descriptors may be closing.
func attach(name string) (tun.Device, error) {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		link, err := net.InterfaceByName(name)
		if err != nil {
			return nil, fmt.Errorf("find %s: %w", name, err)
		}
		attached, err := tun.CreateTUN(name, link.MTU)
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return attached, err
		}
	}
}
