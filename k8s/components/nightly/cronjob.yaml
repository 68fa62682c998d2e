apiVersion: batch/v1
kind: CronJob
metadata:
  name: mdctr-nightly
spec:
  # The latest start and the longest run end before midnight, so a retry works on the same date.
  schedule: 0 3 * * *
  timeZone: Etc/UTC
  startingDeadlineSeconds: 7200
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      activeDeadlineSeconds: 64800
      backoffLimit: 3
      podFailurePolicy:
        rules:
          - action: Ignore  # an eviction uses up no retry
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob  # a faulty job or log, or a rejected model: a retry would say the same
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"  # it would end the attempt
        spec:
          serviceAccountName: mdctr-nightly
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: launcher
              image: mdctr
              command: [python, -u, /etc/mdctr/launch.py]
              args: [--template=mdctr-nightly-template, --name=mdctr-nightly-run]
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
                - name: JOB_UID
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 10m, memory: 64Mi}
                limits: {cpu: 500m, memory: 128Mi}
              volumeMounts:
                - {name: launcher, mountPath: /etc/mdctr, readOnly: true}
          volumes:
            - name: launcher
              configMap: {name: mdctr-launcher}
