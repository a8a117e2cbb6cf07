name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - name: Name the release
        run: |
          version=$(sed -n 's/^appVersion: //p' charts/evenkeel/Chart.yaml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the chart's appVersion is $version"
            exit 1
          fi
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          printf '%s\n' "REGISTRY=$registry" "IMAGE=$registry/evenkeel:$version" >>"$GITHUB_ENV"
      - run: make dist ENGINE=docker
      - name: Publish the image, the chart and the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm=$HOME/.cache/evenkeel/bin/helm
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"
          "$helm" push dist/release/*.tgz "oci://$REGISTRY/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/release/*
