{{- $name := include "deskfit.name" . }}
{{- $builtin := eq .Values.certificates.source "builtin" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "deskfit.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if and .Values.hostNetwork (gt (int .Values.replicas) 1) }}
    # A host's port is taken until the old replica leaves.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "deskfit.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/settings" (toYaml .Values.settings | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds .Values.webhook.timeoutSeconds 15 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      # Unlike required anti-affinity, this also installs and rolls on a cluster of one or two nodes.
      topologySpreadConstraints:
        {{- range $key, $action := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $action }}
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "deskfit.selector" $ | nindent 14 }}
        {{- end }}
      securityContext:
        {{- /* The user comes from the image, so that OpenShift may choose another. */}}
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: deskfit
          image: {{ include "deskfit.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            # Every IPv4 and IPv6 address.
            - --host=
            - --port={{ .Values.containerPort }}
            - --cert-dir=/certs
            - --settings=/etc/deskfit/settings.yaml
            - --namespace={{ .Release.Namespace }}
            - --state-configmap={{ $name }}-state
            - --shutdown-delay={{ .Values.shutdownDelaySeconds }}
            {{- if (.Values.dra).createTemplates }}
            - --claim-templates
            {{- end }}
            {{- if .Values.webhook.clientCA }}
            - --client-ca=/etc/deskfit/client-ca.crt
            {{- else if .Values.webhook.clientNames }}
            {{- fail "webhook.clientNames needs webhook.clientCA" }}
            {{- end }}
            {{- range .Values.webhook.clientNames }}
            - {{ printf "--client-name=%s" . | quote }}
            {{- end }}
            {{- if $builtin }}
            - --cert-secret={{ include "deskfit.secretName" . }}
            - --service={{ $name }}
            - --registration={{ $name }}
            - --leaf-lifetime={{ .Values.certificates.leafLifetime }}
            - --ca-lifetime={{ .Values.certificates.caLifetime }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.containerPort }}}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: {{ not $builtin }}}
            - {name: settings, mountPath: /etc/deskfit, readOnly: true}
      volumes:
        - name: certs
          {{- if $builtin }}
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
          {{- else }}
          secret: {secretName: {{ include "deskfit.secretName" . | quote }}}
          {{- end }}
        - name: settings
          configMap: {name: {{ $name }}}
