ARG BASE_IMAGE=python:3.11-slim-bookworm
# files, grand-challenge-algorithm, forithmus or codabench
ARG PLATFORM=files
# cuda keeps torch, for a task that runs networks. cpu keeps only the networks that torch has exported.
ARG DEVICE=cuda
# Codabench needs 0:0: its worker names no user, and makes an output folder that only root can write.
ARG RUN_AS=1000:1000

FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1 \
    NUMBA_CPU_NAME=generic HF_HOME=/opt/app/models SCANJUDGE_HOME=/opt/app/models SCANJUDGE_WEIGHTS=/opt/app/weights
COPY requirements.txt /opt/requirements/
RUN python3 -m venv /opt/venv \
 && pip install --quiet -r /opt/requirements/requirements.txt \
 && useradd --uid 1000 --non-unique --no-create-home --home-dir /tmp scanjudge \
 && install -d -m 1777 /output \
 && install -d /input

# scanjudge itself. Its kernels are compiled now, for any x86-64 CPU, and only read at run time.
FROM base AS package
COPY pyproject.toml README.md LICENSE NOTICE /source/
COPY evaluation /source/evaluation
RUN pip install --quiet --no-deps --prefix /package /source \
 && PYTHONPATH=$(echo /package/lib/*/site-packages) python -m scanjudge.organiser.image compile \
 && chmod -R a+rX /package

# The task files decide which further libraries go in. Those are installed again only when the answer changes.
FROM base AS plan
COPY --from=package /package /opt/venv
COPY ground-truth /challenge
RUN python -m scanjudge.organiser.image plan /challenge /plan

FROM base AS cpu-libraries
COPY requirements-cpu.txt /opt/requirements/
COPY --from=plan /plan/extras /opt/requirements/
RUN if grep -qx ct /opt/requirements/extras; then pip install --quiet -r /opt/requirements/requirements-cpu.txt; fi

FROM cpu-libraries AS cuda-libraries
COPY requirements-ct.txt /opt/requirements/
RUN if grep -qx ct /opt/requirements/extras; then pip install --quiet -r /opt/requirements/requirements-ct.txt; fi

# Each device's libraries, then scanjudge, then the packages that plug-ins ask for, which must respect the pins.
FROM cpu-libraries AS cpu
COPY --from=package /package /opt/venv
COPY --from=plan /plan/packages /opt/requirements/packages
COPY requirements-ct.txt /opt/requirements/
RUN cd /opt/requirements && if [ -s packages/list.txt ]; then pip install --quiet -c requirements-ct.txt -f packages -r packages/list.txt; fi

FROM cuda-libraries AS cuda
COPY --from=package /package /opt/venv
COPY --from=plan /plan/packages /opt/requirements/packages
RUN cd /opt/requirements && if [ -s packages/list.txt ]; then pip install --quiet -c requirements-ct.txt -f packages -r packages/list.txt; fi
# Where Kubernetes and the cloud platforms mount NVIDIA's driver, and what NVIDIA's own runtime looks for.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Weights are fetched here, and nowhere later. The whole ground truth exists in this stage and the next only.
FROM cuda AS prepared
COPY weights /opt/app/weights
COPY ground-truth /challenge
RUN python -m scanjudge.organiser.image stage /challenge /opt/app/ground-truth \
 && scanjudge prepare --ground-truth /opt/app/ground-truth \
 && chmod -R a+rX /opt/app

FROM prepared AS shipped
# What the image keeps of the ground truth: all, features (prepared ones instead of scans) or settings.
ARG GROUND_TRUTH=all
ARG PLATFORM
ARG DEVICE
ARG RUN_AS
RUN if [ "$PLATFORM" = codabench ] && [ "$RUN_AS" != 0:0 ]; then echo "Codabench needs RUN_AS=0:0." >&2; exit 4; fi \
 && python -m scanjudge.organiser.image ship /opt/app/ground-truth "$GROUND_TRUTH" "$PLATFORM" /opt/app "$DEVICE" \
 && cat /opt/app/contents.txt

FROM ${DEVICE}
COPY --from=shipped /opt/app /opt/app
ARG PLATFORM
ARG RUN_AS
ENV SCANJUDGE_PLATFORM=$PLATFORM SCANJUDGE_OFFLINE=1 HF_HUB_OFFLINE=1 HOME=/tmp USER=scanjudge
USER $RUN_AS
WORKDIR /opt/app
ENTRYPOINT ["scanjudge"]
