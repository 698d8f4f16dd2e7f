# The chart replaces SELECTOR with the labels of deskfit's series. Every replica reports the same seats, hence `max`.

- alert: DeskfitDown
  expr: absent(up{SELECTOR} == 1)
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: No deskfit replica answers, so no desktop can be created.

- alert: DeskfitViewStale
  expr: deskfit_view_age_seconds{SELECTOR} > 300
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.instance }} has had no current view of the cluster for 5 minutes."
    description: It denies nothing for lack of nodes, and gives every desktop its profile's first tier.

- alert: DeskfitKindUnreadable
  expr: max by (kind) (deskfit_view_unreadable{SELECTOR}) == 1
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: deskfit cannot list the kind {{ $labels.kind }}. Check its ClusterRole.

- alert: DeskfitCertificateExpiring
  expr: min(deskfit_certificate_expiry_timestamp_seconds{SELECTOR}) - time() < 7 * 86400
  for: 15m
  labels: {severity: critical}
  annotations:
    summary: deskfit's certificate expires within 7 days, and then no desktop can be created.

- alert: DeskfitInternalErrors
  expr: sum(increase(deskfit_errors_total{SELECTOR, cause="internal"}[15m])) > 0
  labels: {severity: warning}
  annotations:
    summary: deskfit met an internal error. Its log says where.

- alert: DeskfitKeepsFailing
  expr: sum by (cause) (increase(deskfit_errors_total{SELECTOR, cause!~"internal|bad-request"}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: deskfit has had errors of the cause {{ $labels.cause }} for 15 minutes.

- alert: DeskfitSlow
  expr: >-
    histogram_quantile(0.99, sum by (path, le) (rate(deskfit_request_duration_seconds_bucket{SELECTOR}[5m]))) > 1
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Over 1% of the reviews on {{ $labels.path }} take more than a second.

- alert: DeskfitDesktopsPending
  expr: max by (profile) (deskfit_profile_pending_pods{SELECTOR}) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value }} desktops of the profile {{ $labels.profile }} wait for a node. `deskfit audit` says why."

- alert: DeskfitProfileFull
  expr: >-
    max by (profile) (deskfit_profile_free_seats{SELECTOR}) == 0
    and max by (profile) (deskfit_profile_seats{SELECTOR}) > 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: The present nodes have no free seat for the profile {{ $labels.profile }}.

- alert: DeskfitSeatsLow
  expr: >-
    (max by (profile) (deskfit_profile_free_seats{SELECTOR}) > 0)
    < 0.1 * max by (profile) (deskfit_profile_seats{SELECTOR})
  for: 15m
  labels: {severity: info}
  annotations:
    summary: The profile {{ $labels.profile }} has {{ $value }} free seats, under a tenth of its total.

- alert: DeskfitDesktopsOnFallback
  expr: max by (profile) (deskfit_profile_fallback_pods{SELECTOR}) > 0
  for: 1h
  labels: {severity: info}
  annotations:
    summary: "{{ $value }} desktops of the profile {{ $labels.profile }} run on a fallback."
