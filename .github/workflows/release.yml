# A tag such as v0.1.0 publishes the binaries, both images and the chart, all under this repository's own name.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  GH_REPO: ${{ github.repository }}
  TAG: ${{ github.ref_name }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Check the tag
        run: deploy/release/version "$TAG"
      - name: Test
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 test --locked

  draft:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: write # the release
    steps:
      - name: Open a draft release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if is_draft=$(gh release view "$TAG" --json isDraft --jq .isDraft); then
            [[ $is_draft == true ]] || { echo "::error::this version is already released"; exit 1; }
          else
            [[ $TAG == *-* ]] && is_early=true || is_early=false
            gh release create "$TAG" --draft --verify-tag --generate-notes "--prerelease=$is_early"
          fi

  build:
    needs: draft
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: write # the release's files
      packages: write # the images
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Build, and run the demo in each image
        run: |
          for target in minimal full; do
            docker build --file deploy/Containerfile --target "$target" --tag "trueup:$target" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GH_REPO" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" .
            docker run --rm --read-only --tmpfs /tmp --cap-drop ALL --network none "trueup:$target" demo --once
          done
          for tool in tofu helm kustomize; do
            docker run --rm --network none --entrypoint "$tool" trueup:full version
          done
          docker build --file deploy/Containerfile --target binary --output "$RUNNER_TEMP/binary" .
          deploy/release/archive "$RUNNER_TEMP/binary/trueup" "$RUNNER_TEMP/files"
      - name: Upload
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for target in minimal full; do
            image=ghcr.io/${GH_REPO,,}:${TAG#v}-$target-$(uname -m)
            docker tag "trueup:$target" "$image"
            docker push "$image"
          done
          gh release upload "$TAG" "$RUNNER_TEMP"/files/* --clobber

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write # the release
      packages: write # the images and the chart
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GH_REPO,,} version=${TAG#v} files=$RUNNER_TEMP/files
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version"-full-{x86_64,aarch64}
          docker buildx imagetools create --tag "$image:$version-minimal" "$image:$version"-minimal-{x86_64,aarch64}

          gh release download "$TAG" --pattern '*.tar.gz' --dir "$files"
          deploy/release/chart "$image" "$files"
          cd "$files"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "trueup-$version.tgz" "oci://$image/chart"
          sha256sum trueup-* >SHA256SUMS
          gh release upload "$TAG" "trueup-$version.tgz" SHA256SUMS --clobber
          gh release edit "$TAG" --draft=false
