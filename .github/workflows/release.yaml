name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - id: names
        name: The tag names the chart's version
        run: |
          version=$(sed -n 's/^appVersion: //p' charts/evenkeel/Chart.yaml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the chart's appVersion is $version"
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
      - run: make advisories

  build:
    needs: check
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: make dist ENGINE=docker "IMAGE=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/evenkeel:$VERSION"
      - run: e2e/scripts/try-release dist/release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/release/evenkeel-*

  publish:
    needs: [test, check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      # Both have the same chart, so one copy of it remains.
      - uses: actions/download-artifact@v4
        with:
          name: ubuntu-24.04-arm
          path: dist/release
      - uses: actions/download-artifact@v4
        with:
          name: ubuntu-24.04
          path: dist/release
      - name: Publish one image for both architectures, the chart and the files
        run: |
          e2e/scripts/need helm
          helm=$HOME/.cache/evenkeel/bin/helm
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          image=$registry/evenkeel:$VERSION
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          cd dist/release
          for machine in x86_64 aarch64; do
            docker load --input "evenkeel-image-$VERSION-linux-$machine.tar"
            docker tag "$image" "$image-$machine"
            docker push "$image-$machine"
          done
          docker buildx imagetools create --tag "$image" "$image-x86_64" "$image-aarch64"
          "$helm" push "evenkeel-$VERSION.tgz" "oci://$registry/charts"
          sha256sum -- evenkeel-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
