# The webhook on the example fleet, with no cluster:
#   docker compose up --build --detach
#   docker compose cp deskfit:/certs/ca.crt certs/ca.crt
#   curl --cacert certs/ca.crt https://127.0.0.1:8443/readyz
name: deskfit

x-deskfit: &deskfit
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  certs:
    <<: *deskfit
    command: [certs, /certs, --force]
    volumes: ["certs:/certs"]

  deskfit:
    <<: *deskfit
    command: [serve, --host, 0.0.0.0, --port, "8443", --cert-dir, /certs, --profiles, /policies, --cluster, /fleet.yaml]
    depends_on:
      certs: {condition: service_completed_successfully}
    ports: ["127.0.0.1:8443:8443"]
    volumes:
      - certs:/certs:ro
      - ./policies:/policies:ro
      - ./examples/fleet.yaml:/fleet.yaml:ro

volumes:
  certs:
