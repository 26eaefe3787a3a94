FROM python:3.14-slim AS build
COPY lite /source/lite
COPY tfagegender /source/tfagegender
RUN python -m venv /opt/tfagegender && /opt/tfagegender/bin/pip install --no-cache-dir "/source/lite[server,heic]"

FROM python:3.14-slim
COPY --from=build /opt/tfagegender /opt/tfagegender
USER nobody
EXPOSE 8000
# The server must listen on every interface of the container. `docker run -p 127.0.0.1:8000:8000` keeps it local.
ENTRYPOINT ["/opt/tfagegender/bin/tfagegender", "serve", "--host=0.0.0.0"]
