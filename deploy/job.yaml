# Runs one model on three pods. docs/clusters.md says how to use it.
#
# This has not been applied to a Kubernetes cluster. Tests start its command, with its variables
# and names, in three network namespaces.
apiVersion: v1
kind: Service
metadata:
  # The same as the Job's name and its subdomain, which is how the pods find the first one.
  name: weft
spec:
  # Headless, which gives each pod a name: weft-0.weft, weft-1.weft and so on.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weft
---
apiVersion: batch/v1
kind: Job
metadata:
  name: weft
spec:
  completionMode: Indexed
  # Keep these two equal to WORLD_SIZE.
  completions: 3
  parallelism: 3
  # A pod that replaced a failed one would find the others gone.
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft
    spec:
      subdomain: weft
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10000
      containers:
        - name: weft
          # Built from the Dockerfile beside this file.
          image: registry.example.com/tensorweft:latest
          workingDir: /data
          command: [weft]
          args:
            - run
            - model.onnx
            - --input=inputs.npz
            - --output=outputs.npz
            - --json
            # Also how long a pod waits for the others to be scheduled and to pull the image.
            - --timeout=600
          # Kubernetes adds the rank, as JOB_COMPLETION_INDEX.
          env:
            - name: WORLD_SIZE
              value: "3"
            - name: WEFT_TOKEN
              valueFrom:
                secretKeyRef:
                  name: weft
                  key: token
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        # Only pod 0 needs it, but all mount it: on several nodes it must be ReadWriteMany.
        - name: data
          persistentVolumeClaim:
            claimName: weft-data
