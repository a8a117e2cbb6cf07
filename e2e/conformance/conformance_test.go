// Package conformance runs Gateway API's own suite, unchanged. e2e/scripts/conformance prepares a cluster for it.
package conformance

import (
	"testing"

	suite "sigs.k8s.io/gateway-api/conformance"
)

func TestConformance(t *testing.T) {
	suite.RunConformance(t)
}
