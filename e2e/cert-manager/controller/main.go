// Runs cert-manager's own controllers for ACME against the cluster in KUBECONFIG. The program that cert-manager ships
// them in is a module that the Go proxy does not serve.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"time"

	"github.com/cert-manager/cert-manager/pkg/controller"
	_ "github.com/cert-manager/cert-manager/pkg/controller/acmechallenges"
	_ "github.com/cert-manager/cert-manager/pkg/controller/acmeorders"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificate-shim/gateways"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificate-shim/ingresses"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/acme"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	_ "github.com/cert-manager/cert-manager/pkg/controller/clusterissuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/acme"
	"k8s.io/apimachinery/pkg/api/resource"
)

func main() {
	nameserver := flag.String("nameserver", "", "HOST:PORT of the DNS server for the self-check")
	solverImage := flag.String("solver-image", "", "the image of the pods that answer challenges")
	flag.Parse()

	options := controller.ContextOptions{Kubeconfig: os.Getenv("KUBECONFIG")}
	options.ClusterResourceNamespace = "default"
	options.EnableGatewayAPI = true
	options.MaxConcurrentChallenges = 10
	options.DefaultIssuerKind, options.DefaultIssuerGroup = "Issuer", "cert-manager.io"
	options.CertificateRequestMinimumBackoffDuration = time.Hour
	options.CertificateRequestMaximumBackoffDuration = time.Hour
	options.ACMEOptions = controller.ACMEOptions{
		HTTP01SolverImage:                 *solverImage,
		HTTP01SolverNameservers:           []string{*nameserver},
		HTTP01SolverResourceRequestCPU:    resource.MustParse("10m"),
		HTTP01SolverResourceRequestMemory: resource.MustParse("64Mi"),
		HTTP01SolverResourceLimitsCPU:     resource.MustParse("1"),
		HTTP01SolverResourceLimitsMemory:  resource.MustParse("64Mi"),
		// Despite its name, the time between two self-checks of any kind.
		DNS01CheckRetryPeriod: time.Second,
	}

	background := context.Background()
	factory := must(controller.NewContextFactory(background, options))
	for _, construct := range controller.Known() {
		built := must(construct(factory))
		go func() { log.Fatal(built.Run(1, background)) }()
	}
	shared := must(factory.Build())
	shared.KubeSharedInformerFactory.Start(nil)
	shared.SharedInformerFactory.Start(nil)
	shared.HTTP01ResourceMetadataInformersFactory.Start(nil)
	shared.GWShared.Start(nil)
	select {}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
