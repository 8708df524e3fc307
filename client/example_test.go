package client_test

import (
	"context"
	"fmt"
	"io"
	"time"

	"example.com/relay/client"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A host invites a device, which pairs on its first dial and resumes on the next.
func Example() {
	directorURL, tokens, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// On the host. A real one stores its key and uses it again.
	host, err := client.NewHost(client.HostConfig{DirectorURL: directorURL, Key: client.NewHostKey(), Token: tokens})
	check(err)
	go func() { check(host.Run(ctx)) }()
	offer, err := host.Invite(ctx, "phone")
	check(err)
	code := offer.Encode() // pass it to the device privately

	// On the device. A real one also sets Save, to stay paired after a restart.
	offer, err = client.ParseOffer(code)
	check(err)
	device, err := client.NewDevice(client.DeviceConfig{Pairing: client.Pairing{Offer: offer}})
	check(err)

	for range 2 {
		toHost, err := device.Dial(ctx)
		check(err)
		check(toHost.WriteMessage(ctx, client.Text, []byte("hello")))

		toDevice, err := host.Accept(ctx)
		check(err)
		_, message, err := toDevice.ReadMessage(ctx)
		check(err)
		fmt.Printf("%s from %s, resumed: %v\n", message, toDevice.DeviceID(), toDevice.Resumed())
		check(toHost.Close())
		check(toDevice.Close())
	}
	// Output:
	// hello from phone, resumed: false
	// hello from phone, resumed: true
}

// A Conn is a net.Conn, so TLS, SSH or any other stream protocol runs over it.
func ExampleConn_stream() {
	directorURL, tokens, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	host, err := client.NewHost(client.HostConfig{DirectorURL: directorURL, Key: client.NewHostKey(), Token: tokens})
	check(err)
	go func() { check(host.Run(ctx)) }()
	go func() {
		for {
			conn, err := host.Accept(ctx)
			if err != nil {
				return
			}
			_, _ = fmt.Fprintf(conn, "welcome, %s", conn.RemoteAddr())
			_ = conn.Close()
		}
	}()

	offer, err := host.Invite(ctx, "laptop")
	check(err)
	device, err := client.NewDevice(client.DeviceConfig{Pairing: client.Pairing{Offer: offer}})
	check(err)
	conn, err := device.Dial(ctx)
	check(err)
	defer conn.Close()
	banner, err := io.ReadAll(conn)
	check(err)
	fmt.Println(string(banner))
	// Output: welcome, laptop
}

// With Raw on both ends, the application carries the token's hash itself.
func ExampleHost_Install() {
	directorURL, tokens, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	host, err := client.NewHost(client.HostConfig{DirectorURL: directorURL, Key: client.NewHostKey(), Token: tokens, Raw: true})
	check(err)
	go func() { check(host.Run(ctx)) }()
	offer, err := host.Invite(ctx, "phone")
	check(err)

	// On the device.
	device, err := client.NewDevice(client.DeviceConfig{Pairing: client.Pairing{Offer: offer}, Raw: true})
	check(err)
	toHost, err := device.Dial(ctx)
	check(err)
	defer toHost.Close()
	hash, _, err := device.StageToken()
	check(err)
	check(toHost.WriteMessage(ctx, client.Text, []byte(hash)))

	// On the host, after any login of its own.
	toDevice, err := host.Accept(ctx)
	check(err)
	_, received, err := toDevice.ReadMessage(ctx)
	check(err)
	credential, err := host.Install(ctx, client.InstallRequest{DeviceID: toDevice.DeviceID(), TokenHash: string(received), Basis: toDevice})
	check(err)

	// On the device, once the host has told it the version.
	check(device.CommitToken(credential.Version))
	fmt.Println("paired:", device.Pairing().Paired(), "version:", credential.Version)
	// Output: paired: true version: 1
}
