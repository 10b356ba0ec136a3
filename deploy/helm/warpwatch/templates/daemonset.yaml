apiVersion: apps/v1
kind: DaemonSet
{{ include "warpwatch.metadata" (list . "" dict) }}
spec:
  selector:
    matchLabels:
      {{- include "warpwatch.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "warpwatch.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | trunc 16 | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $key := list "nodeSelector" "tolerations" "priorityClassName" "imagePullSecrets" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.stepAside }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- range $label, $values := . }}
                  - {key: {{ $label }}, operator: NotIn, values: {{ toJson $values }}}
                  {{- end }}
      {{- end }}
      containers:
        - name: warpwatch
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --host-root=/host
            - --hostname=$(NODE_NAME)
            - --listen=[$(NODE_ADDRESS)]:{{ .Values.port }}
            {{- if .Values.webConfigSecret }}
            - --web-config=/etc/warpwatch-web/web-config.yml
            {{- end }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          readinessProbe:
            {{- include "warpwatch.probe" (list . "/readyz") | nindent 12 }}
            periodSeconds: 5
          livenessProbe:
            {{- include "warpwatch.probe" (list . "/healthz") | nindent 12 }}
            periodSeconds: 20
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # Also what gives it the GPUs' device nodes without claiming a GPU.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: sockets, mountPath: /run/warpwatch}
            - {name: config, mountPath: /etc/warpwatch, readOnly: true}
            {{- if .Values.webConfigSecret }}
            - {name: web-config, mountPath: /etc/warpwatch-web, readOnly: true}
            {{- end }}
      volumes:
        - {name: host, hostPath: {path: /}}
        - {name: sockets, emptyDir: {}}
        - {name: config, configMap: {name: {{ include "warpwatch.name" . }}}}
        {{- with .Values.webConfigSecret }}
        - {name: web-config, secret: {secretName: {{ . }}}}
        {{- end }}
