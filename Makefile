PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong
CLANG ?= clang
BPFTOOL ?= $(or $(shell command -v bpftool),/usr/sbin/bpftool)
PKG_CONFIG ?= pkg-config
# Debian's pytest belongs to this interpreter, whichever comes first on the PATH.
PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)
export CC CLANG BPFTOOL PKG_CONFIG PYTHON

LIBRARIES := liburing libconfig libbpf libevent_openssl libcares openssl jansson libxxhash libseccomp
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wundef -Wvla -Wcast-qual
SANITIZERS := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
LANGUAGE = -std=gnu11 -D_GNU_SOURCE -pthread -iquote proxy -iquote . -isystem $(BUILD)/bpf \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES) 2>/dev/null)) $(CPPFLAGS)
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ \
	$(shell $(PKG_CONFIG) $(if $(filter -static,$(LDFLAGS)),--static) --libs $(LIBRARIES)) -lresolv -lm
BPF_LANGUAGE = -target bpf -idirafter /usr/include/$(shell gcc -print-multiarch) \
	$(shell $(PKG_CONFIG) --cflags libbpf 2>/dev/null)

SOURCES := $(wildcard proxy/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
TEST_SOURCES := $(wildcard tests/*/*.c scripts/*.c)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
LOADGEN_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/bench/*.c))
SIMULATION_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/sim/*.c) tests/unit/config_text.c)
CONTRACT_TESTS := $(BUILD)/tests/contract/real $(BUILD)/tests/contract/model
FUZZERS := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_FLAGS ?= -seed=1 -runs=20000
SIMULATED ?= 1000000
SOAK_SECONDS ?= 1200
C_FILES := $(wildcard proxy/*.c proxy/*/*.[ch] bpf/*.[ch] tests/*/*.[ch] scripts/*.c)
CMOCKA = $(shell $(PKG_CONFIG) --libs cmocka)
MODEL_KERNEL = $$(sed -n 's/^WRAP.[^,]*, \([a-z0-9_]*\).*/-Wl,--wrap=\1/p' tests/sim/kernel.c)
# The commit of the first release, which the tests take over from.
RELEASE := 8736912e109167aaa9b454d9b0591b82475c6336

.PHONY: all programs deps run released test test-deploy test-kernel simulate soak deb fuzz bench docs \
	lint format install clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/millrace

programs: all $(UNIT_TESTS) $(CONTRACT_TESTS) $(BUILD)/loadgen $(BUILD)/reference $(BUILD)/confine \
	$(BUILD)/delay $(BUILD)/simulate $(BUILD)/millrace-starved

$(BUILD)/millrace: $(BUILD)/proxy/main.o $(OBJECTS)
	$(LINK)

$(BUILD)/reference: $(BUILD)/scripts/reference.o $(OBJECTS)
	$(LINK)

$(BUILD)/confine: $(BUILD)/tests/e2e/confine.o
	$(LINK)

$(BUILD)/delay: $(BUILD)/tests/e2e/delay.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^

$(BUILD)/millrace-starved: $(BUILD)/tests/e2e/starve.o $(BUILD)/proxy/main.o $(OBJECTS)
	$(LINK) -Wl,--wrap=reload_now,--wrap=config_init,--wrap=config_read_string

$(BUILD)/simulate: $(SIMULATION_OBJECTS) $(filter-out %/uring.o,$(OBJECTS))
	$(LINK) $(MODEL_KERNEL)

$(BUILD)/tests/contract/real: $(addprefix $(BUILD)/tests/,contract/real.o contract/cases.o \
		unit/support.o) $(OBJECTS)
	$(LINK) $(CMOCKA) -Wl,--wrap=__assert_fail

$(BUILD)/tests/contract/model: $(addprefix $(BUILD)/tests/,contract/model.o contract/cases.o \
		sim/engine.o sim/kernel.o sim/chance.o) $(filter-out %/uring.o,$(OBJECTS))
	$(LINK) $(CMOCKA) -Wl,--wrap=__assert_fail $(MODEL_KERNEL)

$(BUILD)/tests/unit/test_%: $(BUILD)/tests/unit/test_%.o $(BUILD)/tests/unit/support.o $(OBJECTS)
	$(LINK) $(CMOCKA) $(WRAPPED:%=-Wl,--wrap=%)

$(BUILD)/tests/unit/test_first_bytes: $(BUILD)/tests/fuzz/properties.o
$(BUILD)/tests/unit/test_fast_path $(BUILD)/tests/unit/test_packet: $(BUILD)/tests/unit/segments.o
$(BUILD)/tests/unit/test_reservation: $(BUILD)/tests/unit/config_text.o
$(BUILD)/tests/unit/test_membership: $(BUILD)/tests/unit/config_text.o
$(BUILD)/tests/unit/test_rules: $(BUILD)/tests/unit/config_text.o
$(BUILD)/tests/unit/test_tls: WRAPPED := clock_now
$(BUILD)/tests/unit/test_membership: WRAPPED := clock_now clock_arm event_del

$(BUILD)/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(BUILD)/tests/fuzz/properties.o \
		$(BUILD)/tests/unit/config_text.o $(OBJECTS)
	$(LINK) -fsanitize=fuzzer

$(BUILD)/loadgen: $(LOADGEN_OBJECTS)
	$(LINK)

$(BUILD)/%.o: %.c | $(BUILD)/.packages-found
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/proxy/admin/status_pages.o: proxy/admin/page.html
$(BUILD)/proxy/ebpf/steering.o: $(BUILD)/bpf/steer.skel.h
$(BUILD)/proxy/ebpf/fast_path.o $(BUILD)/tests/unit/test_fast_path.o: $(BUILD)/bpf/fast_path.skel.h

# The fast path needs atomic operations that return a value.
$(BUILD)/bpf/fast_path.bpf.o: BPF_LANGUAGE += -mcpu=v3

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) | $(BUILD)/.packages-found
	@mkdir -p $(@D)
	$(CLANG) $(BPF_LANGUAGE) -O2 -g -Wall -Wextra $(filter -Werror,$(CFLAGS)) -c -o $@ $<

$(BUILD)/bpf/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(BPFTOOL) gen skeleton $< name $*_bpf >$@

$(BUILD)/.packages-found:
	@scripts/deps.sh check build
	@mkdir -p $(@D) && touch $@

deps:
	@scripts/deps.sh install $(or $(FOR),build run test lint peers)

run:
	@$(MAKE) --no-print-directory deps FOR="build run"
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	@exec $(PYTHON) scripts/demo.py $(BUILD)/millrace

# Debian has no MySQL. Without micromamba, the tests that need it are skipped.
$(BUILD)/mysql/bin/mysqld:
	micromamba create --quiet --yes --prefix $(abspath $(BUILD))/mysql --channel conda-forge \
		mysql-server=8.4

# Without optimisation, so that it builds sooner.
$(BUILD)/released/build/millrace:
	mkdir -p $(BUILD)/released
	git archive --output=$(BUILD)/released/source.tar $(RELEASE)
	tar -xf $(BUILD)/released/source.tar -C $(BUILD)/released
	$(MAKE) -C $(BUILD)/released all BUILD=build CFLAGS=-O0

# In a tree without that history, the tests that need the release are skipped.
released:
	@if git cat-file -e $(RELEASE); then \
		$(MAKE) --no-print-directory -s -j$(JOBS) $(BUILD)/released/build/millrace; \
	else echo "The first release is not in this tree's history, so it is not built."; fi

test: $(if $(shell command -v micromamba),$(BUILD)/mysql/bin/mysqld)
	@$(MAKE) --no-print-directory deps FOR="build run test peers"
	$(MAKE) --no-print-directory -s -j$(JOBS) programs
	$(MAKE) --no-print-directory -s -j$(JOBS) programs BUILD=$(BUILD)/sanitized CFLAGS="$(SANITIZERS)"
	$(MAKE) --no-print-directory released
	set -e; for unit in $(patsubst $(BUILD)/%,%,$(UNIT_TESTS) $(CONTRACT_TESTS)); do \
		$(BUILD)/sanitized/$$unit; done
	set -e; for contract in $(CONTRACT_TESTS); do $$contract; done
	$(BUILD)/sanitized/simulate 50000 1000000
	$(MAKE) --no-print-directory -s -j$(JOBS) simulate fuzz
	$(PYTHON) -m pytest tests/e2e --build $(BUILD) $(PYTEST_FLAGS)

test-deploy:
	@$(MAKE) --no-print-directory deps FOR=deploy
	tests/deploy/prepare.sh $(abspath $(BUILD))/deploy
	PYTHON=$(PYTHON) tests/deploy/run.sh $(abspath $(BUILD))/deploy $(PYTEST_FLAGS)

test-kernel:
	@$(MAKE) --no-print-directory deps FOR="build run test kernel"
	@$(MAKE) --no-print-directory -s -j$(JOBS) programs
	tests/kernel/run.sh $(abspath $(BUILD)) $(or $(KERNEL_TESTS),core)

simulate: $(BUILD)/simulate
	$< $(SIMULATED)

fuzz:
	$(MAKE) --no-print-directory -s -j$(JOBS) $(FUZZERS:%=run-fuzzer-%) BUILD=$(BUILD)/fuzz \
		CC=$(CLANG) CFLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link"

# Leaks are looked for at exit: after every input that would take most of the time.
run-fuzzer-%: $(BUILD)/fuzz_%
	mkdir -p $<.corpus
	PYTHONPATH=tests/e2e $(PYTHON) tests/fuzz/seeds.py $* $<.corpus
	$< -artifact_prefix=$<- -detect_leaks=0 $(FUZZ_FLAGS) $<.corpus 2>$<.log || \
		{ tail -n 40 $<.log; false; }
	echo "$*: $$(grep ^Done $<.log)"

# The harness takes the folder's own binary for the plain one, and runs it unconfined if the folder's
# name says that it is sanitized.
soak: SOAK_BUILD = $(BUILD)$(SANITIZE:%=/%-sanitized)
soak:
	@$(MAKE) --no-print-directory deps FOR="build run test"
	@$(MAKE) --no-print-directory -s -j$(JOBS) all $(SOAK_BUILD)/confine $(SOAK_BUILD)/delay \
		BUILD=$(SOAK_BUILD) $(SANITIZE:%=CFLAGS="-O1 -g -fsanitize=%")
	$(PYTHON) -m pytest tests/e2e/test_soak.py --build $(SOAK_BUILD) -k plain -rP --fail-on-skip \
		--soak-seconds $(SOAK_SECONDS)

bench:
	@$(MAKE) --no-print-directory deps FOR="build run test peers bench"
	@$(MAKE) --no-print-directory -s -j$(JOBS) all $(BUILD)/loadgen $(BUILD)/delay
	$(PYTHON) tests/bench/bench.py --build $(BUILD) $(BENCH_FLAGS)

docs: $(BUILD)/reference
	set -e; for page in $$($<); do $< $$page >$$page; done

lint:
	@$(MAKE) --no-print-directory deps FOR="build run test lint"
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) scripts/check_includes.py proxy
	$(PYTHON) -m flake8 scripts tests
	$(PYTHON) -m mypy --strict --cache-dir $(BUILD)/mypy scripts
	shellcheck .ci/run scripts/*.sh deploy/completion.bash deploy/*/*.sh deploy/debian/p* tests/*/*.sh
	$(MAKE) --no-print-directory -s -j$(JOBS) programs BUILD=$(BUILD)/gcc CC=gcc CFLAGS="-O2 -Werror"
	$(MAKE) --no-print-directory -s -j$(JOBS) programs BUILD=$(BUILD)/clang CC=$(CLANG) CFLAGS="-O2 -Werror"
	printf '%s\n' proxy/main.c $(SOURCES) $(TEST_SOURCES) | xargs -P $(JOBS) -I {} \
		clang-tidy --quiet {} -- $(LANGUAGE) -isystem $(BUILD)/clang/bpf -fno-caret-diagnostics
	clang-tidy --quiet bpf/*.bpf.c -- $(BPF_LANGUAGE) -fno-caret-diagnostics

format:
	clang-format -i $(C_FILES)

install: all
	install -D -m 755 $(BUILD)/millrace "$(DESTDIR)$(PREFIX)/bin/millrace"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man1" docs/millrace.1
	install -D -m 644 deploy/completion.bash "$(DESTDIR)$(PREFIX)/share/bash-completion/completions/millrace"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/millrace" README.md CHANGELOG.md
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/millrace/docs" docs/*.md docs/*.svg docs/*.png
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/millrace/config" config/*

deb: all
	deploy/debian/build.sh $(BUILD)

clean:
	rm -rf $(BUILD)

-include $(patsubst %.c,$(BUILD)/%.d,proxy/main.c $(SOURCES) $(TEST_SOURCES))
