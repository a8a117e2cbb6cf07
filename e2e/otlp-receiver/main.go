// The OpenTelemetry Collector's OTLP receiver, for tests. It prints each batch that it accepts as a line of JSON.
//
//	otlp-receiver HTTP_ADDRESS GRPC_ADDRESS
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func printBatch(_ context.Context, batch ptrace.Traces) error {
	line, err := new(ptrace.JSONMarshaler).MarshalTraces(batch)
	if err == nil {
		_, err = fmt.Printf("%s\n", line)
	}
	return err
}

func start(http, grpc string) error {
	ctx, factory := context.Background(), otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	protocols := map[string]any{"http": map[string]any{"endpoint": http}, "grpc": map[string]any{"endpoint": grpc}}
	if err := confmap.NewFromStringMap(map[string]any{"protocols": protocols}).Unmarshal(config); err != nil {
		return err
	}
	printer, err := consumer.NewTraces(printBatch)
	if err != nil {
		return err
	}
	receiver, err := factory.CreateTraces(ctx, receivertest.NewNopSettings(factory.Type()), config, printer)
	if err != nil {
		return err
	}
	return receiver.Start(ctx, componenttest.NewNopHost())
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: otlp-receiver HTTP_ADDRESS GRPC_ADDRESS")
	}
	if err := start(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
	select {}
}
