{{- if (.Values.labelNodes).enabled }}
{{- $own := .Values.labelNodes }}
{{- $secrets := dict "token" $own.tokenSecret "ca" $own.caSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "deskfit.labeller.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: 1
  # A replica removes the labels as it stops, so two must never overlap.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "deskfit.labeller.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "deskfit.labeller.metadata" . | fromYaml).labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "deskfit.labeller.name" . }}
      enableServiceLinks: false
      # Time to take the labels off, one node after another.
      terminationGracePeriodSeconds: 120
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: labeller
          image: {{ include "deskfit.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - label-nodes
            - {{ required "labelNodes.prometheus is needed" $own.prometheus | printf "--prometheus=%s" | quote }}
            {{- range $key := list "hot" "busy" "memoryFull" "hysteresis" "window" "maxAge" "interval" "nodeLabel" }}
            {{- with dig $key "" $own | toString }}
            - --{{ kebabcase $key }}={{ . }}
            {{- end }}
            {{- end }}
            {{- range $label, $value := $own.match }}
            - {{ printf "--match=%s=%s" $label $value | quote }}
            {{- end }}
            {{- if $secrets.token }}
            - --token-file=/etc/prometheus/token/token
            {{- end }}
            {{- if $secrets.ca }}
            - --ca-file=/etc/prometheus/ca/ca.crt
            {{- end }}
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if or $secrets.token $secrets.ca }}
          volumeMounts:
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/prometheus/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
      {{- end }}
{{- end }}
