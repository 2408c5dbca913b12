"""The chart and the sidecar, in a real cluster."""
import contextlib
import json
import shutil
import socket
import subprocess
import threading

import pytest
import yaml

from cluster import NODE, PROFILES, Cluster, works
from conftest import IMAGE, connect_tls, podman, self_signed
from harness import (ROOT, Backend, Streams, eventually, in_background, output_of, read_to_end,
                     round_trip)

CHART = ROOT / "deploy/helm/millrace"
UNUSED_PORTS = iter(range(11000, 32000))
CONFINED = {"allowPrivilegeEscalation": False, "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"}}


@pytest.fixture(scope="module")
def cluster(image, tmp_path_factory):
    """The default namespace is restricted."""
    folder = tmp_path_factory.mktemp("cluster")
    with contextlib.closing(Cluster(folder)) as cluster:
        shutil.copy(shutil.which("catatonit"), folder)
        podman("build", "--tag=localhost/pause:1", "--file", cluster.write(
            "Containerfile", 'FROM scratch\nCOPY catatonit /\nENTRYPOINT ["/catatonit", "-P"]'),
               folder)
        podman("save", "--multi-image-archive", "--output", folder / "images", image,
               "localhost/pause:1")
        cluster.start([folder / "images"], "localhost/pause:1")
        cluster.kubectl("label", "namespace/default", *[
            f"pod-security.kubernetes.io/{mode}=restricted" for mode in ["enforce", "warn"]])
        yield cluster
        print(cluster.kubectl("get", "events,pods", "--all-namespaces"))


def helm(cluster, release, values, namespace="default"):
    values = {"image": {"repository": "localhost/millrace"},
              "resources": {"requests": {"cpu": "10m"}}, **values}
    output_of("helm", cluster.access, "upgrade", "--install", "--wait", "--create-namespace",
              f"--namespace={namespace}", release, CHART, "--values",
              cluster.write("values", values))


def pods_of(cluster, release, namespace="default"):
    pods = cluster.get("pods", f"--namespace={namespace}",
                       f"--selector=app.kubernetes.io/instance={release}")["items"]
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def status_of(pod):
    return json.loads(output_of("curl", "-sSf",
                                f"http://{pod['status']['podIP']}:9100/status.json"))


def fetch(host, port, source=NODE):
    """From a port never used before. On a used one, the node's connection tracking may apply what
    it remembers: a pod that is gone, or no pod at all from before the Service was ready."""
    with socket.create_connection((host, port), 20, (source, next(UNUSED_PORTS))) as client:
        answer, ending = read_to_end(client)
    assert answer and ending == "fin"
    return answer


def test_rendered_manifests_are_those_of_the_chart():
    assert (ROOT / "deploy/kubernetes/millrace.yaml").read_bytes() == output_of(
        "helm", "template", "millrace", CHART, "--namespace=default")
    output_of("helm", "lint", "--strict", CHART)
    for mistake in ["replica=3", "kind=Job", "fastPath=on", "ports[0].port=0", "ports[0].name=1-2",
                    "tls.secrets={a}", "tls.serverSecrets={../a}", "tls.otherSecrets={a,a}"]:
        assert subprocess.run(["helm", "template", CHART, "--set", mistake],
                              capture_output=True).returncode != 0


def test_fast_path_reaches_the_listeners_or_the_chart_says_why_not():
    def render(config):
        return subprocess.run(["helm", "template", CHART, "--set=fastPath=auto", "--values=-"],
                              input=json.dumps({"config": config}), capture_output=True, text=True)
    assert 'defaults = { listener = { fast_path = "auto"; }; };' in render("# defaults = ").stdout
    assert render("defaults = { listener = { fast_path = true; }; };").stdout.count(
        "defaults = ") == 1
    assert "set fast_path" in render("defaults = {}; # fast_path = true;").stderr


def test_defaults_and_options_pass_the_restricted_level(cluster):
    check = ["apply", "--dry-run=server", "--warnings-as-errors", "--filename"]
    cluster.kubectl(*check, ROOT / "deploy/kubernetes/millrace.yaml")
    for settings in ["kind=DaemonSet", "autoscaling.enabled=true,discovery.ownNamespace=false",
                     "seccomp.enabled=true,discovery.otherNamespaces={kube-public}",
                     "serviceMonitor.enabled=true,serviceMonitor.labels.a=b"]:
        objects = [each for each in yaml.safe_load_all(
            output_of("helm", "template", CHART, "--set", settings)) if each]
        monitors = [each for each in objects if each["kind"] == "ServiceMonitor"]
        assert [each["metadata"]["labels"]["a"] for each in monitors] == ["b"] * ("a=b" in settings)
        cluster.kubectl(*check, "-", input=yaml.safe_dump_all(
            each for each in objects if each not in monitors).encode())


@pytest.mark.parametrize("release, namespace",
                         [("123", "1234567"), ("a.b", "true"), ("1e3", "1e3")])
def test_names_and_values_that_look_like_numbers_stay_text(cluster, release, namespace):
    cluster.kubectl("create", "namespace", namespace)
    number = int(namespace) if namespace.isdigit() else namespace
    texts = {"number": 1234567, "flag": True}
    values = {"discovery": {"otherNamespaces": [number]}, "autoscaling": {"enabled": True},
              "seccomp": {"enabled": True, "installerNamespace": number}, "nodeSelector": texts,
              "podAnnotations": texts, "service": {"annotations": texts},
              "tls": {"serverSecrets": [number], "otherSecrets": [number]}}
    rendered = output_of("helm", "template", release, CHART, f"--namespace={namespace}",
                         "--values", cluster.write("values", values), "--set=image.tag=20270104")
    objects = json.loads(cluster.kubectl("apply", "--dry-run=server", "--output=json",
                                         "--filename=-", input=rendered))["items"]
    assert {each["metadata"]["namespace"] for each in objects} == {namespace}
    [pod] = [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment"]
    assert pod["nodeSelector"] == {"number": "1234567", "flag": "true"}
    assert [each["secret"]["secretName"] for each in pod["volumes"][2:]] == [namespace] * 2
    assert pod["containers"][0]["image"] == "millrace:20270104"


def test_as_a_subchart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/millrace")
    (tmp_path / "Chart.yaml").write_text(json.dumps({
        "apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [
            {"name": "millrace", "version": "*", "condition": "millrace.enabled"}]}))
    for is_enabled in [True, False]:
        values = {"global": {"region": "north"}, "millrace": {"enabled": is_enabled}}
        assert is_enabled == (b"kind: Deployment" in output_of(
            "helm", "template", tmp_path, "--values=-", input=json.dumps(values).encode()))


def test_a_number_keeps_to_the_services_port_under_the_charts_rights(cluster):
    """The slices are the controller's own, for a pod that need not listen on those ports."""
    def set_ports(*ports):
        cluster.apply({"apiVersion": "v1", "kind": "Service",
                       "metadata": {"name": "app", "namespace": "2027"},
                       "spec": {"selector": {"app.kubernetes.io/instance": "7"}, "ports": [
                           {"name": name, "port": port, "targetPort": target}
                           for name, port, target in ports]}})

    def wait_for_ports(**expected):
        def found():
            pools = status_of(pod)["pools"]
            return {pool["name"]: int(backend["address"].split(":")[1])
                    for pool in pools for backend in pool["backends"]}
        eventually(lambda: found() == expected, 60)
    cluster.kubectl("create", "namespace", "2027")
    set_ports(("", 80, 8080))
    helm(cluster, "7", {"replicas": 1, "config": """
        listeners = { main = { bind = ":8000"; pool = "number"; }; };
        pools = { number = { backends = "k8s:{{ .Release.Namespace }}/app:80"; };
                  other = { backends = "k8s:{{ .Release.Namespace }}/app:other"; }; };"""}, "2027")
    [pod] = pods_of(cluster, "7", "2027")
    wait_for_ports(number=8080)
    set_ports(("other", 81, 9090), ("web", 80, 8081))  # only the Service says which is which
    wait_for_ports(number=8081, other=9090)
    set_ports(("other", 81, 80), ("web", 80, 8081))
    wait_for_ports(number=8081, other=80)
    logs = ["logs", "--namespace=2027", pod["metadata"]["name"]]
    assert "may not read" not in cluster.kubectl(*logs)

    cluster.kubectl("patch", "--namespace=2027", "role/millrace-7.2027", "--type=json",
                    '--patch=[{"op": "remove", "path": "/rules/1"}]')
    eventually(lambda: not works("kubectl", cluster.access, "auth", "can-i", "get", "services",
                                 "--namespace=2027", "--as=system:serviceaccount:2027:millrace-7"))
    set_ports(("other", 81, 9091), ("renamed", 80, 8081))
    wait_for_ports(number=8081, other=9091)
    set_ports(("other", 81, 9092))
    wait_for_ports(other=9092)
    assert "may not read" in cluster.kubectl(*logs)
    output_of("helm", cluster.access, "uninstall", "--namespace=2027", "7")


def test_values_of_the_guide_give_a_valid_config(image):
    guide = (ROOT / "docs/kubernetes.md").read_text().split("```yaml")[1].split("```")[0]
    objects = yaml.safe_load_all(output_of("helm", "template", "proxy", CHART, "--values=-",
                                           input=guide.encode()))
    [config] = [each["data"]["millrace.conf"] for each in objects if each["kind"] == "ConfigMap"]
    assert "ok: " in podman("run", "--rm", "--interactive", "--network=none", "--user=0", image,
                            "check", "-c", "/dev/stdin", input=config)


def test_engine_and_steering_follow_the_profile_and_the_capability(cluster):
    helm(cluster, "fast", {"kind": "DaemonSet", "seccomp": {"enabled": True}, "bpfSteering": True},
         "open")
    status = status_of(*pods_of(cluster, "fast", "open"))
    assert (status["engine"]["name"], status["steering"]["name"]) == ("io_uring", "bpf")
    installed = (PROFILES / "millrace-0.1.0.json").read_text()
    assert installed == (ROOT / "deploy/seccomp/millrace.json").read_text()
    output_of("helm", cluster.access, "uninstall", "--namespace=open", "fast")

    (PROFILES / "denying.json").write_text(installed.replace('"io_uring_setup",', ""))
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "denied"}, "spec": {
        "containers": [{"name": "a", "image": IMAGE, "securityContext": {
            **CONFINED,
            "seccompProfile": {"type": "Localhost", "localhostProfile": "denying.json"}},
            "args": ["-l", ":8080", "-b", "127.0.0.1:1"]}]}})
    cluster.kubectl("wait", "--for=condition=Ready", "--timeout=100s", "pod/denied")
    assert "engine epoll" in eventually(lambda: cluster.kubectl("logs", "denied"))
    cluster.kubectl("delete", "--wait=false", "pod/denied")


def test_a_pod_carries_a_session_on_the_fast_path(cluster):
    with contextlib.closing(Backend(NODE, 7100)) as backend:
        helm(cluster, "kernel", {"fastPath": True, "replicas": 1, "config": f"""listeners = {{
            main = {{ bind = ":8080"; fast_path_max_rtt = "off";
                      pool = {{ backends = "{backend.address}"; }}; }}; }};"""}, "open")
        [pod] = pods_of(cluster, "kernel", "open")
        with socket.create_connection((pod["status"]["podIP"], 8080),
                                      20) as client, backend.accept() as server:
            eventually(lambda: round_trip(client, server) or status_of(pod)["fast_bytes"])
    output_of("helm", cluster.access, "uninstall", "--namespace=open", "kernel")


def test_secrets_serve_and_a_renewal_keeps_open_sessions(cluster, tmp_path):
    """With the guide's values, but for the backend."""
    def issue(secret, name):
        files = self_signed(tmp_path, name)
        cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret},
                       "type": "kubernetes.io/tls", "stringData": {
                           "tls.crt": files[0].read_text(), "tls.key": files[1].read_text(),
                           "ca.crt": files[0].read_text()}})
        return files

    def session(name):
        """The client trusts only the latest certificate for that name."""
        client = stack.enter_context(connect_tls((pod["status"]["podIP"], 8883), name,
                                                 tmp_path / f"{name}.crt", device))
        server = stack.enter_context(backend.accept())
        round_trip(client, server)
        return client, server
    guide = (ROOT / "docs/kubernetes.md").read_text().split("```yaml")[2].split("```")[0]
    with contextlib.closing(Backend(NODE, 7200)) as backend, contextlib.ExitStack() as stack:
        values = yaml.safe_load(guide.replace("k8s:{{ .Release.Namespace }}/broker:mqtt",
                                              backend.address))
        values["tls"]["serverSecrets"].append("second.test")
        issue("mqtt-example-com", "first.test")
        issue("second.test", "second.test")
        device = issue("device-authority", "device.test")
        helm(cluster, "tls", {**values, "replicas": 1, "shutdownDelaySeconds": 0})
        [pod] = pods_of(cluster, "tls")
        opened = [session("first.test"), session("second.test")]
        with pytest.raises(OSError, match="UNRECOGNIZED_NAME"):
            session("device.test")
        issue("mqtt-example-com", "first.test")
        eventually(lambda: status_of(pod)["reloads"], 90, pause=0.1)
        for ends in [*opened, session("first.test")]:
            round_trip(*ends)
    output_of("helm", cluster.access, "uninstall", "tls")


def test_no_client_fails_while_backends_proxies_and_config_change(cluster):
    """Each backend is a millrace too, which passes on to a server that says who called."""
    def config(balance):
        return f"""listeners = {{ main = {{ bind = ":8080"; pool = {{ balance = "{balance}";
            backends = "k8s:default/back-millrace:main"; }}; }}; }};"""

    def call_steadily():
        answers = []
        while not done.wait(0.005) and len(answers) < 10000:  # its pace
            answers.append(fetch(address, 80))
        return answers
    with contextlib.closing(Backend(NODE, 7000)) as server:
        server.serve(lambda peer: peer.sendall(peer.getpeername()[0].encode()))
        helm(cluster, "back", {"discovery": {"ownNamespace": False}, "config": f"""listeners = {{
            main = {{ bind = ":8080"; pool = {{ backends = "{server.address}"; }}; }}; }};"""})
        helm(cluster, "front", {"config": config("round_robin")})
        address = cluster.get("service/front-millrace")["spec"]["clusterIP"]
        eventually(lambda: subprocess.run(["curl", "-sm1", "--http0.9", address],
                                          capture_output=True).stdout)
        done = threading.Event()
        callers = [in_background(call_steadily) for _ in range(2)]
        try:
            for release in ["back", "front"]:
                cluster.kubectl("rollout", "restart", f"deployment/{release}-millrace")
                cluster.kubectl("rollout", "status", f"deployment/{release}-millrace")
            eventually(lambda: len(cluster.get("pods", "--selector=app.kubernetes.io/name=millrace")
                                   ["items"]) == 4, 60)
            replicas = pods_of(cluster, "front")
            helm(cluster, "front", {"config": config("source_hash")})
            eventually(lambda: all(status_of(pod)["pools"][0]["balance"] == "source_hash"
                                   for pod in replicas), 90)
        finally:
            done.set()
        answers = [answer for caller in callers for answer in caller.result()]
        print(f"{len(answers)} connections")
        assert len(set(answers)) == 4 and [status_of(pod)["reloads"] for pod in replicas] == [1, 1]

        sources = [f"10.99.0.{number}" for number in range(10, 30)]
        for source in sources:
            output_of("ip", "address", "add", source, "dev", "node")
        first, second = [[fetch(pod["status"]["podIP"], 8080, source) for source in sources]
                         for pod in replicas]
        assert first == second and len(set(first)) == 2


def test_sidecar_starts_first_and_outlives_its_application(cluster):
    """The application is a millrace that passes its clients on to the sidecar, and drains."""
    text = (ROOT / "deploy/kubernetes/sidecar.yaml").read_text()
    pod = yaml.safe_load(text.replace("millrace:0.1.0", IMAGE).replace("192.0.2.11", NODE)
                         .replace("192.0.2.12", NODE))
    pod["spec"]["containers"][0].update(
        image=IMAGE, args=["-l", ":8080", "-b", "127.0.0.1:5432"], readinessProbe={
            "exec": {"command": ["/usr/bin/millrace", "probe"]}, "periodSeconds": 1})
    cluster.apply(pod)
    cluster.kubectl("wait", "--for=condition=Ready", "--timeout=100s", "pod/app")
    pod = cluster.get("pod/app")
    assert "workers 1," in cluster.kubectl("logs", "app", "--container=millrace")
    with contextlib.closing(Backend(NODE, 5432)) as database:
        def session():
            client = stack.enter_context(socket.create_connection((pod["status"]["podIP"], 8080),
                                                                  20))
            server = stack.enter_context(database.accept())
            round_trip(client, server)
            return client, server
        with contextlib.ExitStack() as stack:
            sessions = [session() for _ in range(200)]
            streams = Streams(sessions[:4])
            cluster.kubectl("delete", "--wait=false", "pod/app")
            eventually(lambda: "draining" in cluster.kubectl("logs", "app", "--container=app"))
            assert status_of(pod)["ready"]
            streams.finish()
        cluster.kubectl("wait", "--for=delete", "--timeout=60s", "pod/app")
