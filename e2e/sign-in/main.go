// An identity provider for the sign-in test. It listens on a free loopback port, prints its settings as a line of
// JSON, and signs everyone in as its one user until its standard input ends.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"

	"github.com/oauth2-proxy/mockoidc"
)

func main() {
	provider, err := mockoidc.Run()
	if err != nil {
		log.Fatal(err)
	}
	settings := map[string]string{
		"issuer": provider.Issuer(),
		"id":     provider.ClientID,
		"secret": provider.ClientSecret,
		"email":  mockoidc.DefaultUser().Email,
	}
	if err := json.NewEncoder(os.Stdout).Encode(settings); err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Fatal(err)
	}
}
