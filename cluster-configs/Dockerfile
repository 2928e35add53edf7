# From the top of the checkout: docker build -f cluster-configs/Dockerfile -t rayflow .
# One image serves as Ray's head and workers, the scheduler, the API server and `rayflow standalone`.
FROM python:3.11-slim-bookworm

# git and ssh are for DAG sources. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 rayflow

ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
COPY . /opt/rayflow
WORKDIR /opt/rayflow
# KubeRay's probes ask Ray's agent, which needs ray[default].
RUN python -m venv "$VIRTUAL_ENV" \
    && pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --no-cache --compile-bytecode --constraint constraints.txt --build-constraint constraints.txt \
        . "ray[default]" --requirement cluster-configs/requirements.txt \
    && sed 's/#.*//; s/\r//' cluster-configs/providers.txt | UV_NO_CACHE=1 xargs --no-run-if-empty rayflow providers install

USER 1000
WORKDIR /home/rayflow
# Without that file, Ray's head asks three clouds' metadata services where it runs.
RUN mkdir --mode=700 .rayflow && echo 'provider: {type: local}' > ray_bootstrap_config.yaml
EXPOSE 8080
CMD ["rayflow", "standalone", "/dags", "--host", "0.0.0.0"]
