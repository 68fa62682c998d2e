apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mdctr
spec:
  entrypoint: mdctr run /etc/mdctr/job.yaml
  backoffLimit: 2  # a retry gets a new cluster, and resumes from the last checkpoint
  preRunningDeadlineSeconds: 1800  # to find nodes and pull the image
  activeDeadlineSeconds: 21600  # for each attempt
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps readers and training workers off the driver's pod
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"  # it would end the attempt
        spec:
          serviceAccountName: mdctr
          securityContext: &pod-security
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: mdctr
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              env: &no-statistics
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}  # else one report is still sent
              envFrom: &credentials
                - secretRef: {name: mdctr-storage, optional: true}  # absent with workload identity
              resources:
                requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 10Gi}
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
                - {name: temporary, mountPath: /tmp}
                - {name: job, mountPath: /etc/mdctr, readOnly: true}
          volumes:
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 3Gi}
            - name: temporary
              emptyDir: {sizeLimit: 10Gi}
            - name: job
              configMap: {name: mdctr-job}
    workerGroupSpecs:
      # No autoscaling: mdctr fits the job to the nodes that it finds when it starts.
      - groupName: workers
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: mdctr
            securityContext: *pod-security
            containers:
              - name: ray
                image: mdctr
                securityContext: *container-security
                env: *no-statistics
                envFrom: *credentials
                resources:
                  requests: {cpu: "8", memory: 32Gi, ephemeral-storage: 50Gi}
                  limits: {cpu: "8", memory: 32Gi}
                volumeMounts:
                  - {name: shared-memory, mountPath: /dev/shm}
                  - {name: temporary, mountPath: /tmp}
            volumes:
              - name: shared-memory  # Ray's object store takes 30% of the memory limit
                emptyDir: {medium: Memory, sizeLimit: 12Gi}
              - name: temporary  # checkpoints on their way out, the model in scoring, Ray's spill
                emptyDir: {sizeLimit: 50Gi}
  # KubeRay fills in the command. Its own template would not pass the restricted security level.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: submitter
          image: mdctr
          securityContext: *container-security
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
