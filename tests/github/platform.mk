# Needs root on Debian 12, with micromamba, npm, buildah, mmdebstrap and iproute2. Downloads are kept in .cache/.
PLATFORM := $(CURDIR)/.cache/platform
# Empty leaves the choice to mmdebstrap.
DEBIAN_MIRROR ?=
BUILDAH := buildah --root $(PLATFORM)/storage --runroot $(PLATFORM)/run --storage-driver vfs

.PHONY: test-platform platform-image octokit-fixtures

# act looks for updates and listens on the outward address, so it gets a network of loopback alone.
test-platform: .venv/.dev $(PLATFORM)/tools/bin/act $(PLATFORM)/toolkit platform-image  ## Run the actions under act and buildah, and actionlint
	unshare -n sh -c 'ip link set lo up; exec "$$@"' sh env RAGHELM_TEST_PLATFORM=$(PLATFORM) \
	  $(BIN)/pytest -q tests/github/test_platform.py

platform-image: $(PLATFORM)/stand-in $(PLATFORM)/wheels/.done
	$(BUILDAH) build --quiet --isolation chroot --pull-never --from python-stand-in \
	  --volume $(PLATFORM)/wheels:/wheels:ro --tag raghelm .
	$(BUILDAH) rmi --prune

$(PLATFORM)/tools/bin/act:
	micromamba create --quiet --yes --prefix $(PLATFORM)/tools --channel conda-forge \
	  act=0.2.87 actionlint=1.7.12 shellcheck

# The library inside actions/upload-artifact. Newer Azure clients cut the `=` off act's signed address.
$(PLATFORM)/toolkit:
	npm install --silent --prefix $@ @actions/artifact@2.3.2 @azure/storage-blob@12.17.0

# For this Python, and for the image's.
$(PLATFORM)/wheels/.done: requirements/store.txt requirements/runtime.txt requirements/uv.txt requirements/parquet.txt | .venv/.dev $(PLATFORM)/python
	for lock in $^; do $(BIN)/pip download --quiet --no-deps --require-hashes --requirement $$lock --dest $(@D) || exit; done
	$(BIN)/pip --python $(PLATFORM)/python download --quiet --no-deps --require-hashes --requirement $< --dest $(@D)
	touch $@

$(PLATFORM)/rootfs.tar:
	mkdir -p $(@D)
	mmdebstrap --variant=apt --include=ca-certificates --format=tar bookworm $@.part $(DEBIAN_MIRROR)
	mv $@.part $@

$(PLATFORM)/python:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge python=$(file < .python-version) pip

# Takes the place of the Python base image, so that no image registry is needed.
$(PLATFORM)/stand-in: $(PLATFORM)/rootfs.tar | $(PLATFORM)/python
	set -e; box=$$($(BUILDAH) from scratch); \
	$(BUILDAH) add --quiet $$box $< /; \
	$(BUILDAH) add --quiet $$box $(PLATFORM)/python $(PLATFORM)/python; \
	$(BUILDAH) run --isolation chroot $$box $(PLATFORM)/python/bin/python3 -m venv /opt/python; \
	$(BUILDAH) config --env PATH=/opt/python/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
	  --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels $$box; \
	$(BUILDAH) commit --quiet --rm $$box python-stand-in
	touch $@

octokit-fixtures: .venv/.dev  ## Write tests/github/octokit again; needs npm
	mkdir -p $(PLATFORM)/npm
	cd $(PLATFORM)/npm && npm pack --silent @octokit/openapi@24.0.0 @octokit/webhooks-examples@7.6.1
	$(BIN)/python -m tests.github.reduce_octokit \
	  $(PLATFORM)/npm/octokit-openapi-24.0.0.tgz $(PLATFORM)/npm/octokit-webhooks-examples-7.6.1.tgz
