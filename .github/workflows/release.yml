name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

concurrency: release

jobs:
  test:
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  publish:
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write # the major tag
      packages: write # the image
    env:
      IMAGE: ghcr.io/${{ github.repository }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build the image, and check that its version is the tag's
        run: |
          docker build --build-arg UV_COMPILE_BYTECODE=1 --tag release \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          test "$(docker run --rm release --version)" = "raghelm, version ${GITHUB_REF_NAME#v}"
      - name: Publish the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for tag in "$GITHUB_REF_NAME" "${GITHUB_REF_NAME%%.*}"; do
            docker tag release "${IMAGE,,}:$tag"
            docker push "${IMAGE,,}:$tag"
          done
      # The major tag gets no release of its own, since an immutable release would stop it from moving.
      - name: Move the major tag
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          major="${GITHUB_REF_NAME%%.*}" refs="repos/$GITHUB_REPOSITORY/git/refs" commit="$(git rev-parse HEAD)"
          gh api --method PATCH "$refs/tags/$major" -f sha="$commit" -F force=true ||
            gh api "$refs" -f ref="refs/tags/$major" -f sha="$commit"
