# The frameworks and providers' SDKs get an environment of their own, since raghelm depends on none of them.
FRAMEWORKS := .cache/frameworks

.PHONY: frameworks lock-frameworks

frameworks: $(FRAMEWORKS)/.done $(FRAMEWORKS)/node/.done  ## Install the frameworks, without which their tests are skipped

# OpenInference does not install on Python 3.15 yet.
# The lock is complete, and without --no-deps an older pip refuses its extras.
$(FRAMEWORKS)/.done: requirements/frameworks.txt
	python$(file < .python-version) -m venv --clear $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --no-compile --no-deps --require-hashes -r $<
	touch $@

$(FRAMEWORKS)/node/.done: requirements/node/package.json requirements/node/package-lock.json | $(FRAMEWORKS)/.done
	install -D -m 644 -t $(@D) $^
	cd $(@D) && npm ci --engine-strict --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

lock-frameworks:  ## Pin the frameworks again; needs uv and npm
	uv pip compile requirements/frameworks.in --quiet --upgrade --universal --python-version $(file < .python-version) --generate-hashes \
	  --no-header -o requirements/frameworks.txt
	npm update --prefix requirements/node --package-lock-only --omit-lockfile-registry-resolved --no-audit --no-fund
