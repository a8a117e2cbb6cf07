// Runs cert-manager's server for one HTTP-01 challenge, with the flags that its controller gives a solver's pod.
package main

import (
	"flag"
	"log"

	"github.com/cert-manager/cert-manager/pkg/issuer/acme/http/solver"
	"k8s.io/klog/v2"
)

func main() {
	var server solver.HTTP01Solver
	flag.IntVar(&server.ListenPort, "listen-port", 0, "")
	flag.StringVar(&server.Domain, "domain", "", "")
	flag.StringVar(&server.Token, "token", "", "")
	flag.StringVar(&server.Key, "key", "", "")
	flag.Parse()
	log.Fatal(server.Listen(klog.Background()))
}
